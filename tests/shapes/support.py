import contextlib
import operator
import re

import jax
import numpy as np
import pytest

import shape_poly


def dims(spec, *constraints):
    return jax.export.symbolic_shape(spec, constraints=constraints)


def at(shape, **sizes):
    """A symbolic shape's value, by JAX's own evaluation."""
    return tuple(dim if isinstance(dim, int) else int(dim._evaluate(sizes)) for dim in shape)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=False)


def reloaded(exported, vjp_order=0):
    return jax.export.deserialize(exported.serialize(vjp_order))


def refusal(fn, specs, examples, **options):
    """The message with which `export` refuses."""
    with pytest.raises(shape_poly.InconclusiveDimensionOperation) as caught:
        shape_poly.export(fn, *specs, **options)(*examples)
    return str(caught.value)


def suggested(message):
    return re.findall(r"'(.*?)'", message.rpartition("constraints=")[2])


def failing_sizes(message):
    listing = re.search(r"fails at (.*?)\.", message)[1]
    return {name: int(size) for name, size in re.findall(r"(\w+) = (\d+)", listing)}


def satisfies(conditions, sizes):
    """Whether comparisons in JAX's syntax hold, by JAX's own parser and evaluation."""
    relations = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge}

    def holds(text):
        left, relation, right = re.split(r" ([=!<>]=) ", text.replace("**", "^"))
        with jax.enable_x64():
            return relations[relation](*at(dims(f"{left}, {right}"), **sizes))

    return all(map(holds, conditions))


def case_at(program, sizes):
    """The one case that holds at sizes which the program accepts."""
    (index,) = (i for i, case in enumerate(program.cases) if satisfies(case.conditions, sizes))
    return index


def assert_as_jit(program, fn, *requests):
    """At each request, the program gives what `jit` gives, or refuses where `jit` raises."""
    for request in requests:
        args = request if isinstance(request, tuple) else (request,)
        try:
            expected = jax.jit(fn)(*args)
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            assert not program.accepts(*args)
        else:
            assert_close(program(*args), expected)


@contextlib.contextmanager
def compilations():
    """A list that gets an item each time XLA compiles."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
