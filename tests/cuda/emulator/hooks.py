"""Replaces a function of one of CuPy's Cython modules, for its Python callers and its compiled ones.

Compiled callers fetch the function's address from a capsule when they are imported. So this must happen
before `import cupy`.
"""

import ctypes
import re
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint, c_void_p, py_object
from itertools import count

from . import native

_C_TYPES = {"int": c_int, "unsigned int": c_uint, "intptr_t": c_ssize_t, "size_t": c_size_t}
_signature_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_redirect = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(("PyCapsule_SetPointer", ctypes.pythonapi))
_keep_for_ever = ctypes.PYFUNCTYPE(None, py_object)(("Py_IncRef", ctypes.pythonapi))
_numbers = count()


class _Hook(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("function", py_object),
        ("returns_object", c_int64),
        ("on_error", c_int64),
    )


def replace(module, name, function):
    capsule = module.__pyx_capi__[name]
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", _signature_of(capsule).decode()).groups()
    # Cython adds parameters of its own at the end.
    passed = [each for each in parameters.split(", ") if each != "void" and "__pyx" not in each]
    types = [py_object if each == "PyObject *" else _C_TYPES[each] for each in passed]

    def from_c(arguments):
        return function(*(each.from_address(arguments + 8 * at).value for at, each in enumerate(types)))

    hook = (_Hook * 64).in_dll(native.library(), "hooks")[next(_numbers)]
    hook.function, hook.returns_object, hook.on_error = from_c, result.endswith("*"), -(result == "int")
    _keep_for_ever(from_c)
    _redirect(capsule, hook.entry)
    setattr(module, name, function)
