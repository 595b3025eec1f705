"""The primitives as Triton kernels. Triton only compiles them: CuPy launches them, on its current stream."""
