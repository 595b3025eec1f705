"""Damaged files, failed and killed writes, and file objects."""

import errno
import io
import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gpuscale as gs
from gpuscale._io import files

X = np.arange(24.0).reshape(12, 2) ** 2
LABELS = np.array(["low", "mid", "high"]).repeat(4)


@pytest.fixture
def model():
    return gs.KNeighborsClassifier(1).fit(X, LABELS)


@pytest.fixture
def path(model, tmp_path):
    gs.save(model, tmp_path / "model")
    return tmp_path / "model"


def assert_is_the_model(loaded):
    assert_array_equal(loaded.predict(X), LABELS, strict=True)


def test_file_objects_and_paths_hold_the_same_format(model, path, tmp_path):
    with path.open("rb") as stream:
        assert_is_the_model(gs.load(stream))
    stream = io.BytesIO()
    gs.save(model, stream)
    path.write_bytes(stream.getvalue())
    assert_is_the_model(gs.load(path))
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive, archive.open("model", "w") as member:
        gs.save(model, member)
    with zipfile.ZipFile(tmp_path / "archive") as archive, archive.open("model") as member:
        assert_is_the_model(gs.load(member))


def test_a_raw_stream_that_takes_a_little_at_a_time(model):
    taken = io.BytesIO()

    class Trickle(io.RawIOBase):
        def write(self, content):
            return taken.write(content[:100])

    gs.save(model, Trickle())
    assert_is_the_model(gs.load(io.BytesIO(taken.getvalue())))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_written_to_and_not_replaced(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(gs.save, model, tmp_path / "pipe")
        assert_is_the_model(gs.load(tmp_path / "pipe"))
        saving.result()
    assert (tmp_path / "pipe").is_fifo()


def test_what_is_no_file_is_named(model, tmp_path):
    for use in (lambda where: gs.save(model, where), gs.load):
        for where, error in [
            (io.StringIO(), TypeError),
            (None, TypeError),
            (tmp_path, (IsADirectoryError, PermissionError)),
            (tmp_path / "absent" / "model", FileNotFoundError),
        ]:
            with pytest.raises(error):
                use(where)
    assert not os.listdir(tmp_path)


def test_every_flipped_bit_and_every_truncation_is_a_value_error(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        for bit in range(8):
            flipped = whole[:position] + bytes([whole[position] ^ 1 << bit]) + whole[position + 1 :]
            with pytest.raises(ValueError):
                gs.load(io.BytesIO(flipped))
        for damaged in (flipped, whole[:position]) if position % 5 == 0 else ():
            path.write_bytes(damaged)
            with pytest.raises(ValueError):
                gs.load(path)


def _rewrite(path, arrays=dict, text=str, **metadata):
    """Changes a file as another writer might, which gets the checksum right."""
    tensors = load_file(path)
    model = text(tensors.pop("model").tobytes().decode())
    tensors = arrays(tensors) | {"model": np.frombuffer(model.encode(), np.uint8)}
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() | {"checksum": files._checksum(tensors)} | metadata
    save_file(tensors, path, metadata)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b"PK\3\4" * 50), "not a gpuscale file"),
        (lambda path: save_file({"weight": np.ones(2)}, path), "not one of a gpuscale model"),
        (lambda path: _rewrite(path, checksum=""), "do not match its checksum"),
        (lambda path: _rewrite(path, format_version="3"), "version 3, which is newer"),
        (lambda path: _rewrite(path, format_version="0"), "no format version '0'"),
        (lambda path: _rewrite(path, format_version="1"), "lacks 'model'"),
        (lambda path: _rewrite(path, text=lambda text: text[:-1]), "inconsistent"),
        (lambda path: _rewrite(path, text=lambda text: "[" * 100_000), "inconsistent"),
        (lambda path: _rewrite(path, text=lambda text: text.replace(': "KN', ': "os.KN')), "no estimator"),
        (lambda path: _rewrite(path, text=lambda text: text.replace("[3]", f"[{10**30}]")), "inconsistent"),
        (
            lambda path: _rewrite(path, text=lambda text: json.dumps(json.loads(text) | {"state": {}})),
            "not fitted",
        ),
        (lambda path: _rewrite(path, lambda held: {key: held[key][:5] for key in held}), "rows has shape"),
        (
            lambda path: _rewrite(path, lambda held: {key: held[key] + 1 for key in held}),
            "not among the classes",
        ),
        (lambda path: _rewrite(path, lambda held: dict(list(held.items())[1:])), "inconsistent"),
    ],
)
def test_a_bad_file_is_named(damage, message, path):
    damage(path)
    for source in (path, io.BytesIO(path.read_bytes())):
        with pytest.raises(ValueError, match=message):
            gs.load(source)


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("columns", [0, 1, 3], "outside its shape"),
        ("columns", [0, -1, 2], "outside its shape"),
        ("columns", [0, 1], "do not ascend"),
        ("starts", [0, 2, 1, 3], "do not ascend"),
        ("starts", [0, 9, 9, 0], "do not ascend"),
        ("starts", [-1, 1, 2, 3], "do not ascend"),
        ("starts", [0, 1, 2, 4], "do not ascend"),
        ("starts", [0, 1, 3], "inconsistent"),
        ("starts", [], "inconsistent"),
        ("values", [1, 1], "inconsistent"),
    ],
)
def test_bad_sparse_rows_are_refused(name, wrong, message, path):
    gs.save(gs.NearestNeighbors().fit(scipy.sparse.eye_array(3)), path)
    key = next(key for key in load_file(path) if key.endswith(f"rows.{name}"))
    _rewrite(path, lambda held: held | {key: np.array(wrong, held[key].dtype)})
    with pytest.raises(ValueError, match=message):
        gs.load(path)


def test_a_write_that_the_system_refuses_is_an_os_error(model, path):
    resource = pytest.importorskip("resource")
    path.chmod(0o640)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, limits[1]))
    try:
        with pytest.raises(OSError) as refusal:
            gs.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert refusal.value.errno == errno.EFBIG
    assert path.read_bytes() == old and os.listdir(path.parent) == ["model"]
    gs.save(model, path)
    assert path.stat().st_mode & 0o777 == 0o640


DIE_WHILE_SAVING = """
import os, sys, gpuscale as gs
os.fsync = lambda descriptor: os._exit(9)
gs.save(gs.Normalizer(), sys.argv[1])
"""


def test_killed_saves_do_not_pile_up(model, path):
    for target in (path, path.with_name("another")):
        run = subprocess.run(
            [sys.executable, "-c", DIE_WHILE_SAVING, target], cwd=Path(__file__).parent.parent
        )
        assert run.returncode == 9 and len(list(path.parent.glob(".*"))) == 1
    assert_is_the_model(gs.load(path))
    gs.save(model, path)
    assert os.listdir(path.parent) == ["model"]


def test_a_save_leaves_the_draft_of_one_that_is_under_way(model, tmp_path, monkeypatch):
    def save_another_meanwhile(descriptor):
        monkeypatch.undo()
        gs.save(model, tmp_path / "second")

    monkeypatch.setattr(os, "fsync", save_another_meanwhile)
    gs.save(model, tmp_path / "first")
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]
    assert_is_the_model(gs.load(tmp_path / "first"))
