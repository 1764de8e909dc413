"""Pickles and exports. The files in released/ were written by release 0.1.0 under JAX 0.10.2."""

import copy
import pickle
import pickletools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdist import Categorical

pytestmark = pytest.mark.once
RELEASED = Path(__file__).with_name("stored")


def test_pickles_of_the_release_open():
    of_probs, of_logits = pickle.loads((RELEASED / "pair.pickle").read_bytes())
    assert of_probs.probs.tolist() == [0.25, 0.75]
    assert of_logits.probs.tolist() == [0.5, 0.5, 0]


def test_an_export_of_the_release_takes_and_returns_distributions():
    """It is of `lambda p, q: (p.truncate(top_k=1), q)`, with a symbolic number of classes."""
    exported = jax.export.deserialize(bytearray((RELEASED / "greedy.jaxexport").read_bytes()))
    p, q = exported.call(Categorical(logits=[0.0, 2, 1]), Categorical(probs=[1.0, 3, 0]))
    assert p.probs.tolist() == [0, 1, 0]
    assert q.probs.tolist() == [0.25, 0.75, 0]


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
