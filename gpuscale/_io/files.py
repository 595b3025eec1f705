"""The file: safetensors with JSON metadata, written atomically."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .values import Reader, Writer

FORMAT_VERSION = 1


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or a Pipeline of them, to one file. A crash leaves the old file whole."""
    writer = Writer()
    metadata = {
        "format": "gpuscale",
        "format_version": str(FORMAT_VERSION),
        "model": json.dumps(writer.fitted_model(model), allow_nan=False),
    }
    target = Path(path).resolve()
    with TemporaryDirectory(prefix=".gpuscale-", dir=target.parent) as folder:
        draft, usual = Path(folder, "model"), Path(folder, "usual")
        save_file(writer.tensors, draft, metadata)
        usual.touch()
        shutil.copymode(target if target.exists() else usual, draft)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. It runs no code from the file, and needs no backend but NumPy."""
    try:
        file = safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a gpuscale file: {error}") from error
    with file:
        metadata = file.metadata() or {}
        if metadata.get("format") != "gpuscale":
            raise ValueError(f"{path} is a safetensors file, but not one of a gpuscale model.")
        version = metadata.get("format_version", "")
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that this "
                "gpuscale reads. Upgrade gpuscale."
            )
        try:
            if version != str(FORMAT_VERSION):
                raise ValueError(f"there is no format version {version!r}")
            return Reader(file.get_tensor).fitted_model(json.loads(metadata["model"]))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, SafetensorError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is inconsistent: {cause}") from error
