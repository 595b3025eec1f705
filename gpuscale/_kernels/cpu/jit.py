"""How kernels are compiled, and for which processor."""

import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from numba import njit, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
VECTOR_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
HAS_FLOAT16 = _IS_ARM or "+f16c" in _FEATURES


def kernel(function: Function) -> Function:
    """An entry point from Python. It is cached on disk wherever Numba finds a writable folder.

    There is no fastmath, since results must round as NumPy's do, and no runtime: kernels allocate nothing,
    and counting references would put an atomic operation into every call.
    """
    compiled = njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


class _Unfinished(JITCodeLibrary):
    """LLVM code that is only ever linked into a kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def routine(function: Function, inline: bool = False) -> Function:
    """A function that only kernels call.

    njit would optimise it and turn it into machine code, and do both again for every caller up the chain.
    Leaving that to the kernel more than halves the wait for a first search.
    """

    @cache
    def translate(arguments: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt, flags.forceinline = "numpy", False, inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        translated = compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)
        if not inline:
            library.get_function(translated.fndesc.llvm_func_name).add_function_attribute("noinline")
        return translated

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return translate(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        translated = translate(signature.args)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, arguments)

    return function


def inlined(function: Function) -> Function:
    return routine(function, inline=True)
