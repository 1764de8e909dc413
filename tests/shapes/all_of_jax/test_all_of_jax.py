"""Every public array function of JAX equals `jit` at symbolic sizes, or is refused by name."""

import re

import jax
import pytest

from shape_poly import InconclusiveDimensionOperation
from tests.shapes.all_of_jax.calls import CALLS, LEFT_OUT, PUBLIC
from tests.shapes.all_of_jax.refused import MASKED_IF_SMALL, NOT_EXPORTED, NOT_MASKED
from tests.shapes.all_of_jax.survey import Trial
from tests.shapes.support import suggested

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.filterwarnings("ignore")]


def test_every_public_function_is_in_the_table():
    assert PUBLIC.keys() - CALLS.keys() - LEFT_OUT.keys() == set()
    assert {*NOT_EXPORTED, *NOT_MASKED} <= CALLS.keys()
    assert len(NOT_EXPORTED) <= 0.03 * len(CALLS)
    assert len(NOT_MASKED + MASKED_IF_SMALL) <= 0.1 * len(CALLS)


@pytest.mark.sampled(120)
@pytest.mark.parametrize("name", sorted(CALLS))
def test_it_exports_and_masks(name):
    trial = Trial(name, CALLS[name])
    if name in NOT_EXPORTED:
        check_remedy_for_export(name, trial)
    else:
        trial.check_export()
    if name in NOT_MASKED:
        with pytest.raises(InconclusiveDimensionOperation, match=r"^masked: "):
            trial.check_masked()
        trial.check_jit()
    else:
        trial.check_masked()


def check_remedy_for_export(name, trial):
    with pytest.raises((InconclusiveDimensionOperation, ValueError)) as caught:
        trial.check_export()
    message = str(caught.value)
    assert f"`jax.{name}`" in message
    targets = re.findall(r"custom_call\('(\w+)'\)", message)
    checks = [*map(jax.export.DisabledSafetyCheck.custom_call, targets)]
    trial.check_export(None if targets else suggested(message), checks)
