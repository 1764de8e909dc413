import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from beartype import beartype
from jaxtyping import Array, Float, jaxtyped

import shape_poly
from tests.shapes.support import case_at, normal, refusal, suggested
from tests.zoo import hugging_face_models, jax_models, keras_models
from tests.zoo.entry import assert_same

ROOT = Path(__file__).parents[2]
ENTRIES = [*keras_models.ENTRIES, *hugging_face_models.ENTRIES, *jax_models.ENTRIES]
BY_NAME = {f"{entry.library} {entry.name}": entry for entry in ENTRIES}

# The libraries warn of their own deprecations.
pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture(autouse=True)
def _standard_promotion():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("name", BY_NAME)
def test_equals_jit_at_unseen_sizes(name):
    entry = BY_NAME[name]
    fn = entry.build()
    program, jitted = entry.export(fn), jax.jit(lambda *args: fn(*args))
    for sizes in entry.unseen_sizes():
        arguments = entry.arguments(sizes)
        assert_same(program(*arguments), jitted(*arguments))
    visited = {case_at(program, entry.all_sizes(sizes)) for sizes in entry.unseen_sizes()}
    assert len(visited) >= min(len(program.cases), 3)


@pytest.mark.parametrize("name", ["Keras Conv2D", "Keras MobileNetV2", "transformers DINOv2"])
def test_the_hint_for_one_program_admits_the_example(name):
    entry = BY_NAME[name]
    fn, example = entry.build(), entry.arguments({})
    message = refusal(fn, entry.shapes, example)
    assert "site-packages" in message
    exporter = shape_poly.export(fn, *entry.shapes, constraints=suggested(message))
    assert jax.tree.leaves(jax.eval_shape(exporter(*example).call, *example))


def test_jaxtyping_lets_a_batch_broadcast():
    @jaxtyped(typechecker=beartype)
    def add(x: Float[Array, "#b c"], y: Float[Array, "#b c"]):  # noqa: F722
        return jnp.add(x, y)

    program = shape_poly.export_program(add, "b, 3", "b, 3")(normal(2, 3), normal(2, 3))
    for x in (normal(1, 3), normal(4, 3)):
        assert_same(program(x, x), x + x)


def test_a_hugging_face_output_comes_back_from_a_file_as_a_dict(tmp_path):
    entry = BY_NAME["transformers BERT"]
    fn, (tokens,) = entry.build(), entry.arguments({"t": 3})
    program, expected = entry.export(fn), fn(tokens)
    program.save(tmp_path / "bert.safetensors")
    result = shape_poly.load(tmp_path / "bert.safetensors")(tokens)
    assert type(program(tokens)) is type(expected)
    assert type(result) is dict
    assert_same(result["pooler_output"], expected.pooler_output)


def test_the_pretrained_example_passes_its_own_check(tmp_path):
    script = ROOT / "examples" / "serve_distilgpt2.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)


def test_the_readmes_pretrained_model(tmp_path):
    (snippet,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    script = snippet + "assert logits.shape == (1, 4, 50257)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
