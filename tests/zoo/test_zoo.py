import re
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from beartype import beartype
from jaxtyping import Array, Float, jaxtyped

import shape_poly
from shape_poly._serving.structure import plain
from tests.shapes.masking.support import weighted_sum
from tests.shapes.support import case_at, normal, refusal, suggested
from tests.zoo import hugging_face_models, jax_models, keras_models
from tests.zoo.entry import assert_same

ROOT = Path(__file__).parents[2]
ENTRIES = [*keras_models.ENTRIES, *hugging_face_models.ENTRIES, *jax_models.ENTRIES]
BY_NAME = {f"{entry.library} {entry.name}": entry for entry in ENTRIES}

# The libraries warn of their own deprecations.
pytestmark = [pytest.mark.filterwarnings("default"), pytest.mark.usefixtures("lenient")]


@pytest.fixture
def _never_falls_back():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "(jit|padded): ")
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


def padded_request(entry):
    """Arguments, and for each variable a bucket that is larger than it."""
    names = {name for spec in entry.shapes for name in spec.split(", ") if name.isalpha()}
    choices = map(entry.all_sizes, entry.unseen_sizes())
    sizes = max(choices, key=lambda sizes: min(sizes[name] for name in names - {"b"}))
    return entry.arguments(sizes), {name: (sizes[name] + 3,) for name in names}


@pytest.mark.sampled(2)
@pytest.mark.usefixtures("_never_falls_back")
@pytest.mark.parametrize("name", BY_NAME)
def test_padded_it_equals_jit(name, tmp_path):
    entry = BY_NAME[name]
    fn, (arguments, buckets) = entry.build(), padded_request(entry)
    expected = jax.jit(lambda *args: fn(*args))(*arguments)
    assert_same(shape_poly.jit(fn, *entry.shapes, buckets=buckets)(*arguments), expected)
    entry.export(fn).save(tmp_path / "model.safetensors")
    loaded = shape_poly.load(tmp_path / "model.safetensors")
    assert_same(loaded.padded(**buckets)(*arguments), plain(expected))


def with_gradients(fn, example):
    """A function that gives the gradients in the weights that `fn` closes over, and its input."""
    found = [jax.make_jaxpr(lambda *args: fn(*args))(*example).consts for _ in range(2)]
    floats = (c for c in found[0] if jnp.issubdtype(c.dtype, jnp.floating))
    weights = [c for c in floats if any(c is other for other in found[1])]

    def loss(changed, args):
        closed = jax.make_jaxpr(lambda *args: fn(*args))(*args)
        by_identity = dict(zip(map(id, weights), changed, strict=True))
        constants = [by_identity.get(id(c), c) for c in closed.consts]
        return weighted_sum(jax.core.eval_jaxpr(closed.jaxpr, constants, *args))

    def gradients(*args):
        of_weights, of_args = jax.grad(loss, (0, 1), allow_int=True)(weights, args)
        parts = [g.ravel() for g in of_weights] or [jnp.ones(1)]
        return jnp.concatenate(parts), [g for g in of_args if g.dtype != jax.float0]

    return gradients, len(weights)


@pytest.mark.sampled(2)
@pytest.mark.usefixtures("_never_falls_back")
@pytest.mark.parametrize("name", [name for name in BY_NAME if "`generate`" not in name])
def test_padded_its_gradients_equal_jit(name):
    entry = BY_NAME[name]
    arguments, buckets = padded_request(entry)
    gradients, count = with_gradients(entry.build(), arguments)
    assert count or re.search("dm_pix|Pool|Softmax|Cropping|UpSampling", name)
    padded = shape_poly.jit(gradients, *entry.shapes, buckets=buckets)
    assert_same(padded(*arguments), jax.jit(gradients)(*arguments))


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
    printed = subprocess.check_output([sys.executable, script, "--out", tmp_path], text=True)
    assert "goes on with ' the capital of the French Republic. The'" in printed


def test_a_padded_prefill_gives_the_next_token_and_the_true_cache_index():
    import transformers

    model = transformers.FlaxGPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")

    def prefill(tokens):
        result = model(tokens, **model.prepare_inputs_for_generation(tokens, 32))
        cache = result.past_key_values["transformer"]["h"]["0"]["attn"]
        return result.logits[0, -1].argmax(), cache["cache_index"]

    prompt = jnp.array([tokenizer.encode("The capital of France is")])
    token, index = shape_poly.export_program(prefill, "1, t")(prompt).padded(t=(16,))(prompt)
    assert (tokenizer.decode(token), index) == (" the", 5)


def test_the_readmes_pretrained_model(tmp_path):
    (snippet,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    script = snippet + "assert logits.shape == (1, 4, 50257)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
