"""Export refuses a JAX on which a hook does not act."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from shape_poly._tracing import hooks
from shape_poly._tracing.dims import SymbolicDim
from shape_poly._tracing.shims import agreement, derivatives, replacements, transforms
from tests.shapes.support import normal


def originals():
    """Each hook with JAX's own part, which its replacement closes over."""
    hooks.install()
    for hook in hooks.table():
        installed = hook.original()
        function = installed.fget if isinstance(installed, property) else installed
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        yield hook, cells["wrapper"]


@pytest.mark.parametrize("index", range(len(hooks.table())))
def test_a_hook_that_does_nothing_is_noticed(index):
    hook, cell = list(originals())[index]
    wrapper = cell.cell_contents
    cell.cell_contents = lambda original, *args, **kwargs: (original or bool)(*args, **kwargs)
    try:
        if hook.probe is None:
            with pytest.raises(RuntimeError, match="has changed how an exported program"):
                shape_poly.export(lambda x: jnp.tile(x, 2), "n")(normal(2))
        else:
            with pytest.raises(RuntimeError, match=f"JAX {jax.__version__}, which has changed"):
                hooks.try_hooks([hook])
    finally:
        cell.cell_contents = wrapper


def test_a_jax_that_has_moved_its_insides_gets_a_clear_error(monkeypatch):
    monkeypatch.delattr(SymbolicDim, "rmax")
    with pytest.raises(RuntimeError, match=f"JAX {jax.__version__}, which has moved rmax"):
        hooks._install.__wrapped__()


@pytest.mark.parametrize(
    "call",
    [
        lambda: shape_poly.parse_spec("max(h, w)", (3,)),
        lambda: shape_poly.export(lambda x: x[::2], "n")(normal(4)),
    ],
    ids=["parse_spec", "export"],
)
def test_a_jax_that_builds_dimensions_otherwise_gets_a_clear_error(monkeypatch, call):
    hooks.install()
    monkeypatch.delattr(SymbolicDim, "_from_operation")
    with pytest.raises(RuntimeError, match="which has moved _from_operation"):
        call()


FIRST_EXPORT = """
import sys
import jax, numpy as np, shape_poly

dimension = type(jax.export.symbolic_shape("n")[0])
export = shape_poly.export(jax.numpy.sin, "n")
if sys.argv[1] == "changed":
    jax.lax.reshape = lambda x, shape: x  # as if it no longer reached the shape rule
    for attempt in range(2):
        try:
            export(np.ones(2))
        except RuntimeError as error:
            assert "does not count the elements" in str(error)
        else:
            sys.exit("exported")
else:
    export(np.ones(2))
    assert "z3" not in sys.modules
"""


@pytest.mark.parametrize("jax_is", ["changed", "as it was"])
def test_the_first_export_tries_the_hooks_without_the_solver(jax_is):
    subprocess.run([sys.executable, "-c", FIRST_EXPORT, jax_is], check=True)


WITHOUT_ONE_FUNCTION = """
import sys
import jax.numpy as jnp, numpy as np, shape_poly

search = sys.modules["jax._src.numpy.hijax"]
moved = search.__dict__.pop("_searchsorted_scan_impl")
shape_poly.export(jnp.sin, "n")(np.ones(2))
search._searchsorted_scan_impl = moved  # under a name that shape_poly did not find
shape_poly.export(lambda x: jnp.pad(x, 3, "wrap"), "n")(np.ones(2))
try:
    shape_poly.export(lambda x: jnp.searchsorted(x, 1.0), "n")(np.ones(2))
except shape_poly.InconclusiveDimensionOperation as error:
    print(error)
"""


def test_a_function_that_jax_has_moved_costs_that_function_alone():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_ONE_FUNCTION], text=True)
    assert "searchsorted" in printed


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", agreement.CALLS)
def test_each_shims_own_algorithm_is_compared_with_jax(name, monkeypatch):
    hooks.install()
    reached = []
    for module in (derivatives, replacements, transforms):
        monkeypatch.setattr(module, "require_agreement", reached.append)
    assert agreement._agrees.__wrapped__(name)
    assert set(reached) == {name}


def test_a_shim_that_differs_from_jax_costs_that_function_alone(monkeypatch):
    def pad_or_not(x):
        try:
            return jnp.pad(x, 3, "wrap")
        except RuntimeError:
            return jnp.pad(x, 3)

    monkeypatch.setattr(replacements, "_repeated_index", lambda positions, *_: 0 * positions)
    monkeypatch.setattr(agreement, "_agrees", agreement._agrees.__wrapped__)
    with pytest.raises(RuntimeError, match=r"computes jax\.numpy\.pad otherwise"):
        shape_poly.export(pad_or_not, "n")(normal(4))
    exported = shape_poly.export(lambda x: jnp.pad(x, 1), "n")(normal(4))
    assert exported.call(np.ones(1, np.float32)).tolist() == [0, 1, 0]
