import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests.lowerings import PLATFORMS, give_the_cpu_the_lowerings_of

# No lowering of an op touches these files and folders. Single tests are marked `once`.
ONCE = {
    "native",
    "shape_poly",
    "shapes",
    "test_import.py",
    "test_public_api.py",
    "test_what_people_pass.py",
}

gc.set_threshold(100_000)  # tracing makes many objects, and few cycles

jax.config.update("jax_num_cpu_devices", 8)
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
def optimized(request):
    """For tests of large inputs, and of rounding that the optimiser could change."""
    if request.config.getoption("quick"):
        pytest.skip("needs XLA's optimisations")


@pytest.fixture
def lowering(request):
    """The platform whose programs this process runs."""
    return request.config.getoption("lowering")


def pytest_addoption(parser):
    parser.addoption("--lowering", choices=PLATFORMS, default="cpu", help="whose programs to run")
    parser.addoption("--quick", action="store_true", help="no XLA optimisations, no slow tests")
    parser.addoption("--every", type=int, default=1, help="run every Nth case")
    parser.addoption("--whole", action="store_true")
    parser.addoption("--sample", type=int, default=0, help="which cases a sample takes")


def pytest_configure(config):
    config.addinivalue_line("markers", "once: left out unless --lowering is cpu")
    config.addinivalue_line("markers", "slow: left out with --quick")
    config.addinivalue_line("markers", "sampled(n): every nth case, unless JAXDIST_THOROUGH is set")
    jax.config.update("jax_disable_most_optimizations", config.getoption("quick"))
    if config.getoption("lowering") != "cpu":
        give_the_cpu_the_lowerings_of(config.getoption("lowering"))


def pytest_ignore_collect(collection_path, config):
    if config.getoption("lowering") != "cpu" and collection_path.name in ONCE:
        return True
    return None


def sampled(items, every, sample, whole):
    """Every nth case. Successive values of `sample` take turns, so n of them cover all cases."""
    for number, item in enumerate(items, sample):
        mark = None if whole or os.environ.get("JAXDIST_THOROUGH") else item.get_closest_marker("sampled")
        if number % (every * (mark.args[0] if mark else 1)) == 0:
            yield item


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("lowering") != "cpu":
        items[:] = [item for item in items if not item.get_closest_marker("once")]
    if config.getoption("quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    items[:] = list(sampled(items, *map(config.getoption, ("every", "sample", "whole"))))
    items.sort(key=group_of)
    for item in items:
        if item.path.parent.name != "manual":
            item.add_marker(pytest.mark.xdist_group(group_of(item)))


def group_of(item):
    """The tests of one op, or of one file, run together and share compiled programs."""
    op = item.callspec.params.get("op") if hasattr(item, "callspec") else None
    return getattr(op, "name", f"{item.path.parent.name}.{item.path.stem}")


def pytest_runtest_teardown(item, nextitem):
    if nextitem and group_of(nextitem) != group_of(item):
        jax.clear_caches()  # kept to the end, the programs would take several gigabytes
