import pytest

from tests.native.support import instruction_sets


@pytest.fixture(params=instruction_sets())
def instruction_set(request):
    """Each that this CPU has. With no kernels built, a test that asks for one is skipped."""
    return request.param
