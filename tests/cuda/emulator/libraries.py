"""NumPy in place of the libraries that CuPy uses as machine code: cuBLAS, cuRAND and Thrust."""

import sys
from types import ModuleType

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .memory import view

_DTYPES = {0: np.float32, 1: np.float64}  # by CUDA's codes


class _Library(ModuleType):
    """A module whose constants stand for themselves, unless it gives them a value."""

    def __init__(self, machine):
        super().__init__(f"cupy_backends.cuda.libs.{type(self).__name__.lower()}")
        self._machine = machine

    def __getattr__(self, name):
        if not name.isupper():
            raise AttributeError(f"The emulator's {self.__name__} has no {name}.")
        return hash(name) % 2**20

    def _new_handle(self, *settings):
        return self._machine.new_handle()

    def _nothing(self, *arguments):
        pass


def _matrices(address, dtype, shape, leading, step, count, transposed):
    """cuBLAS holds a matrix column by column, `leading` elements apart."""
    strides = (step, leading, 1) if transposed else (step, 1, leading)
    return as_strided(
        view(address, dtype, 1), (count, *shape), np.multiply(strides, np.dtype(dtype).itemsize)
    )


class Cublas(_Library):
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
    CUBLAS_GEMM_DEFAULT = -1

    create = getMathMode = _Library._new_handle
    destroy = setStream = setMathMode = _Library._nothing

    def gemmStridedBatchedEx(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        """Each matrix is its address, dtype, leading dimension and the step to the next one."""
        (a, kind, *a_steps), (b, _, *b_steps), beta, (c, _, *c_steps) = (
            rest[:4],
            rest[4:8],
            rest[8],
            rest[9:13],
        )
        dtype, count = _DTYPES[kind], rest[13]
        if (view(alpha, dtype, ()), view(beta, dtype, ())) != (1, 0):
            raise NotImplementedError("Only a plain product is emulated.")
        left = _matrices(a, dtype, (m, k), *a_steps, count, turn_a)
        right = _matrices(b, dtype, (k, n), *b_steps, count, turn_b)
        self._machine.record("launches", "cublas")
        self._machine.queue(
            None, lambda: np.matmul(left, right, out=_matrices(c, dtype, (m, n), *c_steps, count, 0))
        )

    def gemmEx(self, *given):
        self.gemmStridedBatchedEx(*given[:10], 0, *given[10:13], 0, *given[13:17], 0, 1)

    def _typed_gemm(self, kind, *given):
        a, lda, b, ldb, beta, c, ldc = given[7:]
        self.gemmEx(*given[:7], a, kind, lda, b, kind, ldb, beta, c, kind, ldc)

    def sgemm(self, *given):
        self._typed_gemm(0, *given)

    def dgemm(self, *given):
        self._typed_gemm(1, *given)


class Curand(_Library):
    _random = np.random.default_rng(0)

    createGenerator = _Library._new_handle
    destroyGenerator = setPseudoRandomGeneratorSeed = setGeneratorOffset = _Library._nothing

    def generateNormal(self, generator, address, count, mean, deviation):
        view(address, np.float32, count)[:] = self._random.normal(mean, deviation, count)


class Cusparse(_Library):
    """It computes nothing. CuPy imports it just to hold a sparse matrix."""

    createMatDescr = _Library._new_handle
    destroyMatDescr = _Library._nothing


STAND_INS = [Cublas, Curand, Cusparse]


def replace_before_import(machine):
    import cupy_backends.cuda.libs

    for library in (each(machine) for each in STAND_INS):
        sys.modules[library.__name__] = library
        setattr(cupy_backends.cuda.libs, library.__name__.rpartition(".")[2], library)


def replace_thrust(machine):
    """Thrust waits for the stream when it has sorted."""
    from cupy.cuda import thrust

    def order(values, descending):
        if descending:
            raise NotImplementedError("Only an ascending sort is emulated.")
        machine.record("launches", "thrust")
        machine.queue(None, lambda: None)
        machine.wait("thrust")
        return np.argsort(
            values.astype("float32") if values.dtype.name == "bfloat16" else values, kind="stable"
        )

    def sort(dtype, address, keys, shape, descending=False):
        values = view(address, dtype, shape)
        values[...] = np.take_along_axis(values, order(values, descending), axis=-1)

    def argsort(dtype, out, address, keys, shape, descending=False):
        view(out, np.int64, shape)[...] = order(view(address, dtype, shape), descending)

    thrust.sort, thrust.argsort = sort, argsort
