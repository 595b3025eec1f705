"""Builds the emulator's C, and mirrors the structs of c/machine.h."""

import ctypes
import hashlib
import os
import platform
import subprocess
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint32, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

_SOURCES = sorted(Path(__file__).with_name("c").iterdir())
_BUILD = Path(__file__).parents[3] / "build/emulator"
_FLAGS = [
    *("-O3", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-frounding-math"),
    *("-fno-strict-aliasing", "-fwrapv"),
]
JUNK = 0xF5  # what fresh memory holds
SPACE_SHIFT = 56


class Kind(IntEnum):
    UNSIGNED, SIGNED, FLOAT, BRAIN_FLOAT = range(4)


class Space(IntEnum):
    GLOBAL, SHARED, LOCAL, PARAMETERS, CONSTANTS = range(5)

    @property
    def start(self):
        return self << SPACE_SHIFT


class Type(Structure):
    _fields_ = (("kind", c_int32), ("bits", c_int32))

    @property
    def is_float(self):
        return self.kind >= Kind.FLOAT


def _all(kind, names):
    return [(name, kind) for name in names.split()]


class Instruction(Structure):
    _fields_ = (
        ("run", c_void_p),
        ("operands", POINTER(c_int32)),
        ("option", c_int64),
        *_all(c_int32, "count guard guard_value members"),
        *_all(Type, "result source"),
        *_all(c_int32, "space rounding flush saturate"),
    )


class Launch(Structure):
    _fields_ = (
        *_all(c_void_p, "instructions literals parameters constants"),
        *_all(c_int64, "n_registers n_literals shared_bytes local_bytes parameter_bytes constant_bytes"),
        *_all(c_uint32 * 3, "grid block"),
        *_all(c_int32, "device backwards"),
    )


def compiler():
    return os.environ.get("CC", "cc")


@cache
def library():
    """Calls into it hold Python's lock, which keeps two launches from running at once."""
    recipe = repr((_FLAGS, platform.libc_ver(), __cpu_features__, [each.read_text() for each in _SOURCES]))
    path = _BUILD / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        _BUILD.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        sources = [each for each in _SOURCES if each.suffix == ".c"]
        subprocess.run([compiler(), *_FLAGS, *sources, "-lm", "-o", unfinished], check=True)
        unfinished.rename(path)
    return ctypes.PyDLL(path)


@cache
def handler(name):
    """The address of HANDLER(name)."""
    if not hasattr(library(), f"op_{name}"):
        raise NotImplementedError(f"no handler is named {name}")
    return ctypes.cast(library()[f"op_{name}"], c_void_p).value
