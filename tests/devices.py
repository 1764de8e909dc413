"""The devices that the tests run on: a GPU or a TPU if JAX finds one, and else eight CPUs."""

import math

import jax
import pytest


def platform():
    return jax.export.default_export_platform()


def devices(count):
    """The first `count` devices. On a machine with fewer, the test is skipped."""
    if jax.device_count() < count:
        pytest.skip(f"needs {count} devices")
    return jax.devices()[:count]


def make_mesh(shape, *args, **kwargs):
    return jax.make_mesh(shape, *args, devices=devices(math.prod(shape)), **kwargs)
