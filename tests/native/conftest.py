import os

import pytest

from jaxdist import _native

if folder := os.environ.get("JAXDIST_TEST_KERNELS"):  # another build, such as a sanitised one
    _native.__path__.insert(0, folder)

RUNNABLE = _native.runnable()
# avx2_wide only stands in for AVX-512 on a CPU that lacks it.
STAND_INS = {"avx2_wide"} if "avx512" in RUNNABLE else set()


@pytest.fixture(params=[name for name in RUNNABLE if name not in STAND_INS])
def instruction_set(request):
    """Each that this CPU has. With no kernels built, a test that asks for one is skipped."""
    return request.param
