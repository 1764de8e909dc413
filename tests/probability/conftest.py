import jax
import pytest


@pytest.fixture(autouse=True)
def _compile_quickly():
    """Most of these tests' time would go into optimising machine code that runs once."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def optimized(_compile_quickly):
    """For tests of large inputs, and of rounding that the optimiser could change."""
    jax.config.update("jax_disable_most_optimizations", False)
