import os

import pytest

from jaxdist import _native
from tests.native.support import instruction_sets

if folder := os.environ.get("JAXDIST_TEST_KERNELS"):  # another build, such as a sanitised one
    _native.__path__.insert(0, folder)


@pytest.fixture(params=instruction_sets())
def instruction_set(request):
    """Each that this CPU has. With no kernels built, a test that asks for one is skipped."""
    return request.param
