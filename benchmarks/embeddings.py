"""Search among real embeddings. They are computed on first use, which takes minutes, and kept in build/."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data, neighbors, sparse

CACHE = Path(__file__).parents[1] / "build" / "embeddings"
TEXT_MODEL, IMAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"


def sentences(count):
    """The first 32 tokens of dictionary entries, mean-pooled and normalised as the model's card says."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(TEXT_MODEL), AutoModel.from_pretrained(TEXT_MODEL)
    texts = [entry[:400] for entry in sparse.entries()[:count]]
    for first in range(0, count, 128):
        batch = tokenizer(
            texts[first : first + 128], padding=True, truncation=True, max_length=32, return_tensors="pt"
        )
        tokens = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        yield torch.nn.functional.normalize(tokens.sum(dim=1))


def images(count):
    """The pooled features of Fashion-MNIST's images, at 64 x 64."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(IMAGE_MODEL)
    for batch in torch.from_numpy(data.fashion_mnist("train", "images")[:count]).split(64):
        grey = torch.nn.functional.interpolate(batch.reshape(-1, 1, 28, 28) / 255, size=64, mode="bilinear")
        yield model(((grey - 0.449) / 0.226).expand(-1, 3, -1, -1)).pooler_output.flatten(1)


def embedded(source, n_rows, n_queries):
    """(rows, queries)."""
    path = CACHE / f"{source.__name__}-{n_rows + n_queries}.npy"
    if not path.exists():
        if os.environ.get("GPUSCALE_BENCH_TOY"):  # a toy run downloads nothing
            raise FileNotFoundError(path)
        import torch

        with torch.inference_mode():
            vectors = torch.cat(list(source(n_rows + n_queries))).numpy()
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, vectors)
    vectors = np.load(path)
    return vectors[: data.rows(n_rows)], vectors[n_rows:][: data.rows(n_queries)]


TEXT, IMAGES = partial(embedded, sentences, 50_000, 4000), partial(embedded, images, 20_000, 4000)
for metric, k, peers in (
    ("euclidean", 10, neighbors.BRUTE),
    ("cosine", 100, neighbors.BRUTE),
    ("inner_product", 10, ["faiss"]),
):
    neighbors.add("MiniLM 50,000 x 384, 4,000 queries", TEXT, k, metric, peers, target=2)
for metric in ("euclidean", "cosine"):
    neighbors.add("ResNet-50 20,000 x 2048, 4,000 queries", IMAGES, 10, metric, target=2)
