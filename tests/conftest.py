import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests.devices import platform
from tests.lowerings import PLATFORMS, give_the_cpu_the_lowerings_of

# No lowering of an op touches these files and folders. Single tests are marked `once`.
ONCE = {
    "shape_poly",
    "shapes",
    "test_import.py",
    "test_public_api.py",
    "test_what_people_pass.py",
}

gc.set_threshold(100_000)  # tracing makes many objects, and few cycles

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share a GPU.

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def lenient():
    """For functions under test that promote dtypes and ranks as users' code does."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def lowering(request):
    """The platform whose programs this process runs."""
    return lowering_of(request.config)


def lowering_of(config):
    return config.getoption("lowering") or platform()


def pytest_addoption(parser):
    parser.addoption("--lowering", choices=PLATFORMS[1:], help="run its programs on the CPU")
    parser.addoption("--cpu-devices", type=int, default=8, help="how many devices the CPU is")


def pytest_configure(config):
    config.addinivalue_line("markers", "once: left out with --lowering")
    config.addinivalue_line("markers", "cpu: left out unless the CPU runs its own programs")
    jax.config.update("jax_num_cpu_devices", config.getoption("cpu_devices"))
    if config.getoption("lowering"):
        jax.config.update("jax_platforms", "cpu")
        give_the_cpu_the_lowerings_of(config.getoption("lowering"))
    elif platform() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")  # as the tolerances assume


def pytest_ignore_collect(collection_path, config):
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return True  # Looking for doctests would import it, and the zoo's libraries warn then.
    if config.getoption("lowering") and collection_path.name in ONCE:
        return True
    return (collection_path.name == "native" and lowering_of(config) != "cpu") or None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("lowering"):
        items[:] = [item for item in items if not item.get_closest_marker("once")]
    if lowering_of(config) != "cpu":
        items[:] = [item for item in items if not item.get_closest_marker("cpu")]
    return (yield)
