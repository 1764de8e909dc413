"""Finds where `jax.jit` would run a call, and keeps a copy of the weights there."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from shape_poly._masking.buffers import is_key

# A device or a mesh. None is the first device, and a sharding stands for devices without a mesh.
Placement: TypeAlias = Any


@functools.cache
def _first_device() -> Any:
    return jax.local_devices()[0]


def placement_of(arrays: Sequence[Any]) -> Placement:
    """That of the committed arrays, or else the mesh or the default device that is set."""
    shardings = {
        array.sharding
        for array in arrays
        if (array.committed if isinstance(array, jax.Array) else getattr(array, "sharding", None))
    }
    if not jax.sharding.get_abstract_mesh().empty and not shardings:
        return jax.sharding.get_mesh()
    places = {*map(_place, shardings)} or {jax.config.jax_default_device}  # type: ignore[attr-defined]
    place = next((place for place in places if place not in (None, _first_device())), None)
    return jax.local_devices(backend=place)[0] if isinstance(place, str) else place


def _place(sharding: Any) -> Placement:
    if sharding.num_devices == 1:
        return next(iter(sharding.device_set))
    return getattr(sharding, "mesh", sharding)


class PlacedWeights:
    """Copies each weight once to where it is needed. `jit` would do so in every call."""

    def __init__(self, weights: Sequence[jax.Array]) -> None:
        self._weights = weights
        self._copies: dict[tuple[Placement, int], jax.Array] = {}

    def at(self, placement: Placement, index: int) -> jax.Array:
        if (placement, index) not in self._copies:
            with jax.core.eval_context():
                moved = _moved(self._weights[index], placement or _first_device())
            self._copies[placement, index] = moved
        return self._copies[placement, index]


def _moved(weight: jax.Array, placement: Placement) -> jax.Array:
    if weight.sharding.num_devices > 1:  # It may be too large for one device.
        return weight
    if isinstance(placement, jax.sharding.Mesh):
        return jax.device_put(weight, jax.NamedSharding(placement, jax.P()))
    if not isinstance(placement, jax.Device) or weight.devices() == {placement}:
        return weight
    with jax.default_device(placement):  # Uncommitted, so that the results stay free to move.
        return (
            jax.device_put(weight, placement)
            if is_key(weight.dtype)
            else jax.device_put(np.asarray(weight))
        )
