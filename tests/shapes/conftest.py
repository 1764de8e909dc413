import jax
import pytest


@pytest.fixture
def lenient():
    """For functions under test that promote dtypes and ranks as users' code does."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
