import gc

import jax
import pytest
from hypothesis import HealthCheck, settings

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
