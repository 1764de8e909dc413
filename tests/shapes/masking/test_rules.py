"""Each rule against the primitive itself."""

import collections
import os
import re
import warnings
import zlib

import jax
import jax.extend
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive

import shape_poly
from shape_poly._masking.interpreter import RULES, equations
from shape_poly._masking.reasons import REASONS
from tests.shapes.masking.support import (
    assert_in_corner,
    assert_masks,
    assert_masks_ragged,
    draw,
    trial_sizes,
    weighted_sum,
)
from tests.shapes.masking.table import ROWS

pytestmark = pytest.mark.usefixtures("lenient")
ROUNDS = 8 if os.environ.get("JAXDIST_THOROUGH") else 1
# JAX cannot export these at symbolic sizes, padded or not.
NOT_EXPORTED = {
    *("bytes", "composite", "stateful draw", "qr with pivots", "reflections", "updates"),
    "reductions of a matrix",
}
NOT_MAPPED = {"composite", "ragged dot", "updates"}  # `jax.vmap` refuses these, padded or not.


def drawn_row(name, round_):
    row, rng = ROWS[name], np.random.default_rng([round_, zlib.crc32(name.encode())])
    names = sorted({*re.findall(r"\b[nmk]\b", " ".join(row.specs))})
    return row, row.make(rng), {name: int(rng.integers(5, 9)) for name in names}, rng


@pytest.mark.sampled(6)
@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("name", ROWS)
def test_junk_changes_no_result_and_no_gradient(name, round_):
    row, fn, capacities, _ = drawn_row(name, round_)
    assert_masks(fn, row.specs, capacities, (name, round_), gradient=row.gradient)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", sorted(ROWS.keys() - NOT_MAPPED))
def test_a_ragged_batch_is_each_example_alone(name):
    """It runs the forms that an accelerator gets too, which never branch on a size."""
    row, fn, capacities, rng = drawn_row(name, 0)
    assert_masks_ragged(fn, row.specs, capacities, rng)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", sorted(ROWS.keys() - NOT_EXPORTED))
def test_one_saved_form_serves_every_bucket(name, tmp_path):
    row, fn, capacities, rng = drawn_row(name, 0)
    texts = [spec.rpartition(":")[2] for spec in row.specs]
    example = [draw(rng, spec, dict.fromkeys(capacities, 4)) for spec in row.specs]
    with warnings.catch_warnings(action="ignore"):  # of sizes that do not export
        shape_poly.export_program(fn, *texts)(*example).save(tmp_path / "file")
    program = shape_poly.load(tmp_path / "file")
    padded = program.padded(**{n: (min(c, 6),) for n, c in capacities.items()})
    for sizes in [dict.fromkeys(capacities, 4), *trial_sizes(rng, dict.fromkeys(capacities, 5), 1)]:
        args = [draw(rng, spec, sizes) for spec in row.specs]
        if program.accepts(*args):
            actual, expected = (jax.tree.leaves(f(*args)) for f in (padded, jax.jit(fn)))
            assert [x.shape for x in actual] == [x.shape for x in expected]
            assert_in_corner(actual, expected)


def test_each_primitive_has_a_rule_or_a_reason():
    modules = (lax, lax.linalg, jax.random, jax.extend.random, jax.extend.core.primitives)
    public = {v.name for m in modules for v in vars(m).values() if isinstance(v, Primitive)}
    assert len(public) > 150
    assert public - RULES.keys() - REASONS.keys() == set()


def test_the_table_reaches_each_rule():
    reached = set()
    for name in ROWS:
        row, fn, capacities, rng = drawn_row(name, 0)
        args = [draw(rng, spec, dict.fromkeys(capacities, 4)) for spec in row.specs]
        floats = [i for i, spec in enumerate(row.specs) if row.gradient and ":" not in spec]
        traced = (
            jax.value_and_grad(lambda *xs, fn=fn: weighted_sum(fn(*xs)), floats) if floats else fn
        )
        reached |= {eqn.primitive.name for eqn in equations(jax.make_jaxpr(traced)(*args))}
    families = collections.defaultdict(set)
    for name, rule in RULES.items():
        if isinstance(name, str):
            families[rule.apply.__name__].add(name)
    # These have tests of their own, since they need symbolic sizes or a mesh.
    elsewhere = {"_size_as_value", "_changes_type_only", "_high_level", "_uninitialized_scalar"}
    assert {family for family, names in families.items() if not names & reached} <= elsewhere
