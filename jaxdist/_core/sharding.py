"""Running an op on arrays that are sharded over explicit mesh axes.

With explicit axes JAX wants the sharding of every gather, scatter and reshape spelled out. An op
states only the sharding of its result, and XLA partitions the inside as with automatic axes.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec

Result = TypeVar("Result")
Spec = tuple[Any, ...]  # per array axis: None, a mesh axis, or a tuple of mesh axes


def spec_of(array: jax.Array) -> Spec:
    """Return the explicit mesh axes that each axis of `array` is sharded over."""
    spec = tuple(jax.typeof(array).sharding.spec)
    return spec + (None,) * (array.ndim - len(spec))


def broadcast_spec(*specs: Spec) -> Spec:
    """Return the spec of the shape that arrays with these specs broadcast to."""
    from_last_axis = zip_longest(*(reversed(spec) for spec in specs))
    return tuple(next(filter(None, names), None) for names in from_last_axis)[::-1]


def partitioned(fn: Callable[..., Result], *arrays: Any, spec: Sequence[Any]) -> Result:
    """Return `fn(*arrays)`, with the leading axes of each result sharded as `spec` says.

    Without explicit mesh axes this is a plain call. `fn` must not close over traced arrays.
    """
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return fn(*arrays)
    sharding = NamedSharding(mesh, PartitionSpec(*spec))
    return jax.sharding.auto_axes(fn, axes=mesh.explicit_axes, out_sharding=sharding)(*arrays)
