"""What a symbolic trace cannot follow is refused, without anyone calling `verify`."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.export import is_symbolic_dim

from shape_poly import InconclusiveDimensionOperation, export, export_program
from tests.shapes.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("lenient")
each_export = pytest.mark.parametrize("export_with", [export, export_program])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    value: object
    label: object = dataclasses.field(default=None, metadata={"static": True})


def boxed(x):
    return Box(x, x.shape[0])


@each_export
@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (lambda x: x[: jax.export.is_symbolic_dim(len(x)) + 1], r"float32\[.*\], not float32\[1\]"),
        (boxed, "static fields"),
        (lambda x: {x.shape[0]: x}, "static fields|not a Python integer"),
    ],
    ids=["shape", "static field", "dict key"],
)
def test_results_of_other_types_are_refused(export_with, fn, complaint):
    with pytest.raises(InconclusiveDimensionOperation, match=complaint) as caught:
        export_with(fn, "n")(normal(5))
    assert f"{__file__}:{fn.__code__.co_firstlineno}" in str(caught.value)


def test_with_few_sizes_each_is_a_case():
    program = export_program(boxed, "n", constraints=["n <= 3"])(normal(2))
    assert [program(normal(n)).label for n in (1, 2, 3)] == [1, 2, 3]


def test_a_static_field_that_is_made_in_each_trace_is_no_difference():
    result = export_program(lambda x: Box(x, lambda: 1), "n")(normal(2))(normal(3))
    assert result.label() == 1


@each_export
def test_an_update_in_place_is_refused_unless_it_is_returned(export_with):
    def forgets(box, x):
        box.value += x.sum()
        return x

    def returns(box, batch):
        batch["x"] = 2 * batch["x"]
        return forgets(box, batch["x"]), box.value

    with pytest.raises(ValueError, match=r"`forgets` .* changes `Box.value` in place"):
        export_with(forgets, None, "n")(Box(1.0), normal(3))
    exported = export_with(returns, None, "n")(Box(1.0), {"x": normal(3)})
    result = getattr(exported, "call", exported)(Box(np.float32(1)), {"x": normal(2)})
    assert_close(result, (2 * normal(2), 1 + 2 * normal(2).sum()))


def test_a_step_under_nnx_jit_is_refused_and_inference_is_not():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It lags the newest JAX.
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))

    @nnx.jit
    def step(model, x):
        model.kernel[...] -= 0.1 * nnx.grad(lambda model: model(x).sum())(model).kernel[...]
        return x

    with pytest.raises(ValueError, match=r"nnx\.split"):
        export_program(step, None, "b, 2")(model, normal(3, 2))
    program = export_program(nnx.jit(lambda model, x: model(x)), None, "b, 2")(model, normal(3, 2))
    assert_close(program(model, normal(5, 2)), model(normal(5, 2)))


def doubles_if_symbolic(x):
    return 2 * x if jax.export.is_symbolic_dim(x.shape[0]) else x


def doubles_if_symbolic_by_an_imported_name(x):
    return 2 * x if is_symbolic_dim(x.shape[0]) else x


def needs_64_bits(x):
    return x.sum() * (np.arange(40.0) / x.shape[0] * 1e7 % 1)


@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (doubles_if_symbolic, "whether a size is symbolic"),
        (doubles_if_symbolic_by_an_imported_name, "whether a size is symbolic"),
        (needs_64_bits, "where NumPy would use 64"),
    ],
)
def test_a_path_with_other_values_is_refused(fn, complaint):
    with pytest.raises(InconclusiveDimensionOperation, match=complaint):
        export_program(fn, "n")(normal(7))


def test_a_path_for_symbolic_sizes_with_the_same_values_is_taken():
    def total(x):
        return x.sum() if is_symbolic_dim(x.shape[0]) else sum(x[i] for i in range(len(x)))

    assert_close(export(total, "n")(normal(3)).call(normal(50)), normal(50).sum())
