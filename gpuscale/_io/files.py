"""The file: safetensors, with the model as JSON and a checksum over everything."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open
from sklearn.base import BaseEstimator

from .._arrays.core import Array
from .drafts import replacing
from .loaded import Loaded
from .values import Reader, Writer

FORMAT_VERSION = 2
_UNREADABLE = "is truncated, or is not a gpuscale file"

File = str | os.PathLike[str] | IO[bytes]
Tensors = dict[str, Array]
Metadata = dict[str, str]


def save(model: BaseEstimator, path: File) -> None:
    """Write a fitted estimator, or a Pipeline of them, to a path or a binary file object.

    A path is replaced in one step, so a crash leaves the old file whole. A failed write is an OSError.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        Every step must be gpuscale's, and no parameter a function.
    path : str, path or binary file object
        Where to write.
    """
    writer = Writer()
    text = json.dumps(writer.fitted_model(model), allow_nan=False).encode()
    # safetensors refuses to read over 100 MB of metadata, which text labels can pass. A tensor has no limit.
    tensors = writer.tensors | {"model": np.frombuffer(text, np.uint8)}
    with _blaming(f"This {type(model).__name__} cannot be saved, because it would not load"):
        _build(tensors, text, FORMAT_VERSION)
    metadata = {"format": "gpuscale", "format_version": str(FORMAT_VERSION), "checksum": _checksum(tensors)}
    if not isinstance(path, str | os.PathLike):
        _write_to_stream(tensors, metadata, path)
    elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            _write_to_stream(tensors, metadata, stream)
    else:
        with replacing(Path(path).resolve()) as draft:
            _write_to_path(tensors, metadata, draft, os.fspath(path))


def _write_to_stream(tensors: Tensors, metadata: Metadata, stream: IO[bytes]) -> None:
    _require_binary(stream, "write", "save")
    content = safetensors.numpy.save(tensors, metadata)
    if not isinstance(stream, io.RawIOBase):
        stream.write(content)
        return
    rest = memoryview(content)
    while rest:  # a raw stream may take only part of what it is given
        written = stream.write(rest)
        if not written:
            raise BlockingIOError("The file object takes no more bytes.")
        rest = rest[written:]


def _write_to_path(tensors: Tensors, metadata: Metadata, draft: Path, name: str) -> None:
    """Unlike writing to a stream, this makes no copy of the tensors."""
    try:
        safetensors.numpy.save_file(tensors, draft, metadata)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), name) from error
        raise OSError(f"{name} could not be written: {error}") from error


def load(path: File) -> Loaded:
    """Read what `save` wrote, from a path or from a binary file object, to its end.

    It runs no code from the file, and needs no backend but NumPy. A bad file is a ValueError.

    Parameters
    ----------
    path : str, path or binary file object
        What to read.

    Returns
    -------
    estimator or Pipeline
        As it was saved, with its arrays on the host.
    """
    name = str(path if isinstance(path, str | os.PathLike) else getattr(path, "name", "The file"))
    if not isinstance(path, str | os.PathLike):
        return _load_from_stream(path, name)
    with open(path, "rb") as stream:  # which also names the true cause if it cannot be opened
        if not os.path.isfile(path):
            return _load_from_stream(stream, name)
    with _blaming(f"{name} {_UNREADABLE}"):
        file = safe_open(path, framework="numpy")
    with file:
        metadata = file.metadata() or {}
        version = _version(metadata, name)  # before another program's weights are read in
        with _blaming(f"{name} is inconsistent"):
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    return _checked_model(tensors, metadata, version, name)


def _load_from_stream(stream: IO[bytes], name: str) -> BaseEstimator:
    _require_binary(stream, "read", "load")
    content = bytes(stream.read())
    with _blaming(f"{name} {_UNREADABLE}"):
        tensors = safetensors.numpy.load(content)
        # That has checked the header, but does not return its metadata. Eight bytes give its length.
        metadata = (
            json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
        )
    return _checked_model(tensors, metadata, _version(metadata, name), name)


def _require_binary(stream: object, method: str, caller: str) -> None:
    if not hasattr(stream, method) or isinstance(stream, io.TextIOBase):
        raise TypeError(f"{caller} needs a path or a binary file object, not a {type(stream).__name__}.")


def _version(metadata: Metadata, name: str) -> int:
    if metadata.get("format") != "gpuscale":
        raise ValueError(f"{name} is a safetensors file, but not one of a gpuscale model.")
    version = metadata.get("format_version", "")
    if not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise ValueError(f"{name} is inconsistent: there is no format version {version!r}")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than the {FORMAT_VERSION} that this "
            "gpuscale reads. Upgrade gpuscale."
        )
    return int(version)


def _checked_model(tensors: Tensors, metadata: Metadata, version: int, name: str) -> BaseEstimator:
    if version > 1 and metadata.get("checksum") != _checksum(tensors):
        raise ValueError(f"{name} is damaged: its contents do not match its checksum.")
    with _blaming(f"{name} is inconsistent"):
        return _build(tensors, metadata["model"] if version == 1 else tensors["model"].tobytes(), version)


def _build(tensors: Tensors, text: str | bytes, version: int) -> BaseEstimator:
    return Reader(tensors, version).fitted_model(json.loads(text))


def _checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for key, tensor in sorted(tensors.items()):
        digest.update(json.dumps([key, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return f"sha256:{digest.hexdigest()}"


@contextmanager
def _blaming(verdict: str) -> Iterator[None]:
    """Bad contents can trip almost any error, and callers should need to catch only one."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{verdict}: {cause}") from error
