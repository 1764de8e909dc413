import pytest

from jaxdist import _native


@pytest.fixture(params=_native.runnable())
def instruction_set(request):
    """Each that this CPU has. With no kernels built, a test that asks for one is skipped."""
    return request.param
