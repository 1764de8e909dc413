"""Each rule against the primitive itself."""

import os
import re
import zlib

import numpy as np
import pytest

from tests.shapes.masking.support import assert_masks
from tests.shapes.masking.table import ROWS

pytestmark = pytest.mark.usefixtures("lenient")
ROUNDS = 8 if os.environ.get("JAXDIST_THOROUGH") else 1


@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("name", ROWS)
def test_junk_changes_no_result_and_no_gradient(name, round_):
    row, rng = ROWS[name], np.random.default_rng([round_, zlib.crc32(name.encode())])
    names = sorted({*re.findall(r"\b[nmk]\b", " ".join(row.specs))})
    capacities = {name: int(rng.integers(5, 9)) for name in names}
    assert_masks(row.make(rng), row.specs, capacities, (name, round_), gradient=row.gradient)
