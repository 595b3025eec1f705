"""How kernels are compiled, and for which processor."""

import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from . import cache, instructions, loader

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

Function = TypeVar("Function", bound=Callable[..., Any])

_PROCESSOR = cpu_target.target_context.codegen().magic_tuple()  # LLVM's triple, model and features
_FEATURES = _PROCESSOR[2].split(",")
_IS_ARM = _PROCESSOR[0].startswith(("aarch64", "arm64"))
_DOT_OF_BYTES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @total(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


def _has_sdot() -> bool:
    """On ARM, LLVM does not list the features that a model implies. But it uses them when it can."""
    triple, model, features = _PROCESSOR
    machine = binding.Target.from_triple(triple).create_target_machine(model, features)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_OF_BYTES))


INSTRUCTIONS = instructions.best_for(["+dotprod"] if _IS_ARM and _has_sdot() else _FEATURES)
VECTOR_BYTES = INSTRUCTIONS.vector_bytes
HAS_FLOAT16 = _IS_ARM or "+f16c" in _FEATURES
# All that shapes machine code besides the source.
TARGET = cache.digest(
    _PROCESSOR,
    (sys.implementation.cache_tag, getattr(sys, "abiflags", "")),
    (numba.__version__, llvmlite.__version__, np.__version__),
    (int(numba.config.OPT), numba.config.BOUNDSCHECK),
)


class _DiskCache(NullCache):
    """Keeps a kernel's machine code in `cache`, one entry for each list of argument types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.removeprefix(__package__ + '.')}.{function.__qualname__}"

    def _entry(self, arguments: tuple[types.Type, ...]) -> str:
        return f"{self._name}-{cache.digest(TARGET, *map(str, arguments))}.code"

    def load_overload(self, arguments: tuple[types.Type, ...], context: Any) -> compiler.CompileResult | None:
        if (stored := cache.read(self._entry(arguments))) is None:
            loader.before_compiling()
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, arguments: tuple[types.Type, ...], compiled: compiler.CompileResult) -> None:
        if not compiled.library.has_dynamic_globals:  # those are addresses in this process
            cache.write(self._entry(arguments), serialize.dumps(compiled._reduce()))


def kernel(function: Function) -> Function:
    """An entry point from Python.

    There is no fastmath, since results must round as NumPy's do, and no runtime: kernels allocate nothing,
    and counting references would put an atomic operation into every call.
    """
    compiled = njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    compiled._cache = _DiskCache(function)
    # `selfcheck` asks for the argument types that calls use. Any others are compiled as safely.
    compile_here = compiled.compile
    compiled.compile = lambda arguments: loader.on_own_thread(lambda: compile_here(arguments))
    return compiled


class _Unfinished(JITCodeLibrary):
    """LLVM code that is only ever linked into a kernel."""

    may_inline = True

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not (self.may_inline or function.is_declaration or "alwaysinline" in function.attributes):
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def routine(function: Function, inline: bool = False) -> Function:
    """A function that only kernels call.

    njit would optimise it and turn it into machine code, and do both again for every caller up the chain.
    Leaving that to the kernel more than halves the wait for a first search.
    """

    @functools.cache
    def translate(arguments: tuple[Any, ...]) -> Any:
        loader.before_compiling()
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt, flags.forceinline = "numpy", False, inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        library.may_inline = inline
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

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
