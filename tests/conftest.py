import gc
import itertools

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests import THOROUGH

# These compile many small programs, whose machine code is not worth optimising.
QUICKLY_COMPILED = {"probability", "promises", "shapes"}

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


@pytest.fixture(autouse=True)
def _choose_optimization(request):
    quick = request.path.parent.name in QUICKLY_COMPILED and not THOROUGH
    jax.config.update("jax_disable_most_optimizations", quick)


@pytest.fixture
def optimized(_choose_optimization):
    """For tests of large inputs, and of rounding that the optimiser could change."""
    jax.config.update("jax_disable_most_optimizations", False)


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run every Nth case of each test")


def every_nth_case(items, step):
    tests = itertools.groupby(items, lambda item: item.nodeid.partition("[")[0])
    for number, (_, group) in enumerate(tests):
        cases = list(group)
        yield from cases[number % min(step, len(cases)) :: step]  # each test starts elsewhere


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items[:] = list(every_nth_case(items, config.getoption("every")))
    for item in items:
        # The tests of one op, or of one file, share compiled programs if they share a worker.
        op = item.callspec.params.get("op") if hasattr(item, "callspec") else None
        if item.path.parent.name != "manual":
            item.add_marker(pytest.mark.xdist_group(getattr(op, "name", item.path.stem)))
