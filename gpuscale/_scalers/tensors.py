"""The affine map on torch tensors, whose forward and backward passes both run on the kernels."""

import sys
from functools import cache, cached_property, partial
from typing import Any, Self

from .. import _config
from .._arrays.core import FLOATS, Array, dtype_name, is_torch, namespace, torch_is_recording
from .._arrays.workspace import Workspace
from .._compat import torch_is_transforming
from .._data import Storage
from .._data.dense import map_array
from .._kernels import repeats
from .._kernels.contracts import Affine, Terms
from .._ops.scaling import Recipe, apply_affine, target_width, trace_affine
from .base import Refusal
from .fixed import FixedMap

# On a GPU, a few torch operations on this many values take less time than lending their tensors to a kernel.
_FEW = 2**20


def is_plain(X: Any) -> bool:
    """Whether X is a dense tensor that nothing follows but, perhaps, ordinary autograd."""
    if not is_torch(X) or torch_is_recording():
        return False
    torch = sys.modules["torch"]
    return (
        type(X) in (torch.Tensor, torch.nn.Parameter)
        and X.layout is torch.strided
        and not (X.is_meta or torch.jit.is_tracing() or torch_is_transforming(X))
    )


@cache
def _float_names() -> dict[object, str]:
    return {getattr(sys.modules["torch"], name): name for name in FLOATS}


class AffineMap(FixedMap):
    def _sparse_refusal(self) -> Refusal | None:
        if self.refusal is None and (self.recipe.centre.any() or self.recipe.target[0]):
            return ValueError, f"This {self.title} does not keep 0 at 0, so it takes no sparse input."
        return self.refusal

    def _repeat(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array | None:
        return repeats.on_cupy(self._mapping(inverse, dtype), X, axis, dtype)

    def _map_other(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        """An ordinary batch of floats skips the general checks, which take longer than scaling it."""
        if out is None and (self.copy if copy is None else copy) and self.dtype is None and is_plain(X):
            shape, axis, dtype = X.shape, self.feature_axis, _float_names().get(X.dtype)
            ndim = len(shape)
            if (
                dtype
                and ndim > 1
                and -ndim <= axis < ndim
                and self.width in (shape[axis], None)
                and 0 not in shape
                and "feature_names_in_" not in self.__dict__
            ):
                return self._map_plain(X, inverse, axis % ndim, dtype)
        return super()._map_other(X, inverse, copy, out)

    def _trace(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        return (self._map_plain if is_plain(X) else self._formula)(X, inverse, axis, dtype)

    def _formula(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        return super()._trace(X, inverse, axis, dtype)

    def _map_plain(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        if X.requires_grad and sys.modules["torch"].is_grad_enabled():
            return _with_gradient().apply(X, (self, inverse, axis, dtype))
        return self._run(X, inverse, axis, dtype)

    def _run(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        fits_numpy = X.is_cpu and "bfloat16" not in (dtype, _float_names().get(X.dtype))
        if fits_numpy and _config.current().kernels != "portable":  # what a Workspace would do, at less cost
            scaled = apply_affine(X.numpy(force=True), axis, dtype, None, self._mapping(inverse, dtype))
            return sys.modules["torch"].from_numpy(scaled)
        mapping = self._mapping(inverse, dtype)
        scaled = repeats.on_torch(mapping, X, axis, dtype) if X.is_cuda else None
        return map_array(partial(apply_affine, mapping=mapping), axis, dtype, X) if scaled is None else scaled

    def _with_recipe(self, recipe: Recipe) -> Self:
        return type(self)(self.title, recipe, self.width, self.feature_axis, None, True)

    @cached_property
    def _slope(self) -> Self:
        """The map with no shift and no clip. In either direction, it is its own backward pass."""
        recipe = self.recipe
        zeros = namespace(recipe.centre).zeros_like(recipe.centre)
        return self._with_recipe(
            recipe._replace(centre=zeros, target=(0.0, target_width(*recipe.target)), clip=None)
        )

    @cached_property
    def _unclipped(self) -> Self:
        return self._with_recipe(self.recipe._replace(clip=None))


class TensorMap(AffineMap):
    """For one call, a map whose centre and spread are tensors that the host never reads.

    So a tracer can follow or swap them, and a GPU is not waited for.
    """

    def _map(self, X: Any, inverse: bool, copy: bool | None, out: Array | None) -> Array:
        if X.requires_grad:  # the layer may overwrite its buffers before the backward pass
            self.recipe = Recipe(self.recipe.centre.clone(), self.recipe.spread.clone(), *self.recipe[2:])
        return self._map_other(X, inverse, copy, out)

    def _map_array(
        self,
        data: Storage,
        axis: int,
        width: int | None,
        inverse: bool,
        traced: bool,
        copy: bool | None,
        out: Any,
    ) -> Array:
        return super()._map_array(data, axis, width, inverse, True, copy, out)

    def _formula(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        return trace_affine(X, axis, dtype, self.recipe.terms(inverse))

    def _map_plain(self, X: Array, inverse: bool, axis: int, dtype: str) -> Array:
        centre, spread = self.recipe[:2]
        if X.numel() <= _FEW or X.device != centre.device or centre.requires_grad or spread.requires_grad:
            return self._formula(X, inverse, axis, dtype)
        return super()._map_plain(X, inverse, axis, dtype)

    def _mapping(self, inverse: bool, dtype: str) -> Affine:
        *vectors, clip = self.recipe.terms(inverse)
        with Workspace(self.recipe.centre) as space:
            return Affine(
                Terms._make([*(None if each is None else space.adopt(each) for each in vectors), clip])
            )


@cache
def _with_gradient() -> Any:
    import torch

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, X: Array, job: tuple[AffineMap, bool, int, str]) -> Array:
            fixed, inverse, axis, dtype = job
            context.job = fixed, inverse, axis, dtype_name(X.dtype)
            if fixed.recipe.clip and not inverse:
                context.save_for_backward(X)
            return fixed._run(X, inverse, axis, dtype)

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array, None]:
            fixed, inverse, axis, dtype = context.job
            if 0 in gradient.stride():  # as that of a sum is
                gradient = gradient.contiguous()
            passed = fixed._slope._trace(gradient, inverse, axis, dtype)
            for X in context.saved_tensors:
                reached, (low, high) = (
                    fixed._unclipped._trace(X.detach(), False, axis, "float64"),
                    fixed.recipe.clip,
                )
                passed = passed.masked_fill((reached < low) | (reached > high), 0)
            return passed, None

    return Scale
