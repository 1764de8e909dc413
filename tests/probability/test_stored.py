"""Pickles and exports. Each folder of stored/ was written by that version, under JAX 0.10.2.

`pair.pickle` holds two distributions, and `tree.pickle` their tree definition. The files named
`greedy` are exports of `lambda p, q: (p.truncate(top_k=1), q)`.
"""

import copy
import pickle
import pickletools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from jaxdist import Categorical

pytestmark = pytest.mark.once
STORED = Path(__file__).with_name("stored")
each_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


def read(release, name):
    return (STORED / release / name).read_bytes()


def assert_is_the_stored_pair(release, pair):
    assert [x.probs.tolist() for x in pair] == [[0.25, 0.75], [0.5, 0.5, 0]]
    assert pair[1].probs.dtype == (jnp.float32 if release == "0.1.0" else jnp.bfloat16)


@each_release
def test_a_stored_pickle_opens(release):
    assert_is_the_stored_pair(release, pickle.loads(read(release, "pair.pickle")))


@each_release
def test_a_stored_tree_definition_rebuilds_distributions(release):
    tree = pickle.loads(read(release, "tree.pickle"))
    pair = tree.unflatten([jnp.array([1.0, 3]), jnp.array([0, 0, -jnp.inf])])
    assert_is_the_stored_pair(release, pair)


@pytest.mark.cpu
def test_an_export_of_release_0_1_takes_and_returns_distributions():
    """Its number of classes is symbolic."""
    exported = jax.export.deserialize(bytearray(read("0.1.0", "greedy.jaxexport")))
    p, q = exported.call(Categorical(logits=[0.0, 2, 1]), Categorical(probs=[1.0, 3, 0]))
    assert p.probs.tolist() == [0, 1, 0]
    assert q.probs.tolist() == [0.25, 0.75, 0]


@pytest.mark.cpu
def test_an_export_and_a_program_of_release_0_2_know_the_static_fields():
    pair = pickle.loads(read("0.2.0", "pair.pickle"))
    p, q = jax.export.deserialize(bytearray(read("0.2.0", "greedy.jaxexport"))).call(*pair)
    assert p.probs.tolist() == [0, 1]
    assert (q.probs.tolist(), q.probs.dtype) == ([0.5, 0.5, 0], jnp.bfloat16)
    (weights,), (logits,) = shape_poly.load(STORED / "0.2.0" / "greedy.safetensors")(*pair)
    assert (weights.tolist(), logits.tolist()) == ([0, 3], [0, 0, -np.inf])


def test_a_pickle_names_the_public_class_alone():
    stored = pickle.dumps(Categorical(probs=[1, 3]).temper(2))
    words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
    assert [word for word in words if "jaxdist" in word] == ["jaxdist"]


def through_export(distribution):
    identity = jax.export.export(jax.jit(lambda d: d))(distribution).serialize()
    return jax.export.deserialize(identity).call(distribution)


@pytest.mark.parametrize(
    "twin_of", [copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d)), through_export]
)
def test_a_copy_keeps_the_values_the_dtype_and_the_validation(twin_of):
    assert twin_of(Categorical(probs=[1, 3])).probs.tolist() == [0.25, 0.75]
    twin = twin_of(Categorical(logits=jnp.zeros(2, jnp.bfloat16), validate=False).temper(2))
    assert (twin.probs.tolist(), twin.probs.dtype) == ([0.5, 0.5], jnp.bfloat16)
    assert np.isnan(np.float32(twin.temper(-1).probs)).all()
