import gc

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests import THOROUGH

# These compile many small programs, whose machine code is not worth optimising.
QUICKLY_COMPILED = {"probability", "promises", "shapes"}

gc.set_threshold(100_000)  # tracing makes many objects, and few cycles

jax.config.update("jax_num_cpu_devices", 8)
gc.set_threshold(100_000)  # tracing makes many objects, and few cycles

jax.config.update("jax_numpy_dtype_promotion", "strict")
gc.set_threshold(100_000)  # tracing makes many objects, and few cycles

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests of one op, or of one file, to one worker: they share compiled programs."""
    for item in items:
        op = item.callspec.params.get("op") if hasattr(item, "callspec") else None
        if item.path.parent.name != "manual":
            item.add_marker(pytest.mark.xdist_group(getattr(op, "name", item.path.stem)))
