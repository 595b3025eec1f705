"""JAX arrays that are spread over devices, and the settings under which the portable kernels run on JAX."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .core import Array, is_jax, is_traced
from .transfer import move, to_host


@contextmanager
def computing_on(x: Array) -> Iterator[Array]:
    """A JAX array to compute on, under settings that do not depend on the caller's.

    Explicit sharding refuses any step whose result it cannot place, such as a slice of the rows. The
    same shards under automatic sharding take every step, and nothing is copied.
    """
    import jax
    from jax.sharding import AxisType, Mesh, NamedSharding

    with ExitStack() as settings:
        settings.enter_context(jax.enable_x64(True))
        settings.enter_context(jax.numpy_rank_promotion("allow"))
        settings.enter_context(jax.numpy_dtype_promotion("standard"))
        if isinstance(x.sharding, NamedSharding) and AxisType.Explicit in x.sharding.mesh.axis_types:
            mesh = Mesh(x.sharding.mesh.devices, x.sharding.mesh.axis_names)
            x = jax.device_put(x, NamedSharding(mesh, x.sharding.spec))
            settings.enter_context(jax.set_mesh(mesh))
        yield x


def placed_as(x: Array, result: Array) -> Array:
    """A result with the shape of x. In JAX it is sharded as x is, or uncommitted on the same device."""
    if not is_jax(x) or is_traced(result) or result.sharding == x.sharding:
        return result
    import jax

    return jax.device_put(result, x.sharding) if x.committed else move(to_host(result), x)
