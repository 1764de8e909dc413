"""Compares a masked function with the function itself, with poison in the padding."""

import contextlib
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly


def shape_at(spec, sizes):
    dims = jax.export.symbolic_shape(spec)
    return tuple(d if isinstance(d, int) else int(d._evaluate(sizes)) for d in dims)


def draw(rng, spec, sizes):
    """An array for a spec, which may begin with a dtype. Its integers are small indices."""
    dtype, _, text = spec.rpartition(":")
    shape, dtype = shape_at(text, sizes), jnp.dtype(dtype or "float32")
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(-2 * (dtype.kind == "i"), 9, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def poisoned(rng, array, shape):
    """`array` in the corner of a buffer that is full of NaN, infinities or huge integers."""
    if array.dtype == np.bool_:
        junk = [True, False]
    elif array.dtype.kind in "iu":
        junk = [np.iinfo(array.dtype).max, np.iinfo(array.dtype).min, 1]
    else:
        junk = [np.nan, np.nan, np.inf, -np.inf, 1e4]
    buffer = rng.choice(junk, shape).astype(array.dtype)
    buffer[tuple(map(slice, array.shape))] = array
    return buffer


def as_numpy(x):
    return np.asarray(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def assert_in_corner(actual, expected, tolerance=1e-4, context=""):
    """Each buffer holds its expected value, and zeros elsewhere."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert got.dtype == wanted.dtype
        got, wanted = as_numpy(got), as_numpy(wanted)
        full = np.zeros_like(got)
        full[tuple(map(slice, wanted.shape))] = wanted
        if jnp.issubdtype(got.dtype, jnp.inexact):
            got, full = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (got, full))
            scale = np.abs(full[np.isfinite(full)]).max(initial=1)
            np.testing.assert_allclose(got, full, tolerance, tolerance * scale, err_msg=context)
        else:
            np.testing.assert_array_equal(got, full, err_msg=context)


def trial_sizes(rng, capacities, count):
    """Sizes below the capacities, and now and then the full ones."""
    for index in range(count):
        margin = index % 4 != 3
        yield {n: int(rng.integers(1, max(c - margin, 1) + 1)) for n, c in capacities.items()}


def weighted_sum(results):
    """A scalar that depends on each float of the results, and not on zeros appended to them."""
    total = jnp.float32(0)
    for leaf in jax.tree.leaves(results):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            grids = [lax.broadcasted_iota(np.float32, leaf.shape, a) for a in range(leaf.ndim)]
            weights = jnp.cos(sum((i + 1.0) * grid for i, grid in enumerate(grids)))
            total += (jnp.sin(leaf.astype(jnp.float32)) * jnp.float32(weights)).sum()
    return total


def assert_masks(fn, specs, capacities, seed="", trials=2, gradient=False, **options):
    """`masked(fn)` gives what `fn` gives at random sizes, or a bad value where that raises."""
    rng = np.random.default_rng(zlib.crc32(repr((seed, specs)).encode()))
    texts = [spec.rpartition(":")[2] for spec in specs]
    masked = shape_poly.masked(fn, *texts, return_shapes=True, **options)
    floats = [i for i, spec in enumerate(specs) if ":" not in spec] if gradient else []

    def with_gradient(run):
        def both(*args, **sizes):
            def loss(*args):
                results = run(*args, **sizes)
                return weighted_sum(results[0]), results

            return jax.grad(loss, floats, has_aux=True)(*args) if floats else ((), loss(*args)[1])

        return jax.jit(both)

    ours, theirs = with_gradient(masked), with_gradient(lambda *args: (fn(*args), None))
    compared = 0
    for sizes in trial_sizes(rng, capacities, 8 * trials):
        args = [draw(rng, spec, sizes) for spec in specs]
        buffers = [
            poisoned(rng, x, shape_at(t, capacities)) for x, t in zip(args, texts, strict=True)
        ]
        gradients, (results, shapes) = ours(*buffers, **sizes)
        shapes = jax.tree.structure(results).flatten_up_to(shapes)
        try:
            expected_gradients, (expected, _) = theirs(*args)
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            assert all(size == -1 for shape in shapes for size in shape), sizes
            continue
        assert [tuple(map(int, s)) for s in shapes] == [x.shape for x in jax.tree.leaves(expected)]
        assert_in_corner((results, gradients), (expected, expected_gradients), context=str(sizes))
        if (compared := compared + 1) == trials:
            return
    assert compared, "the function raised at every size that was tried"


def assert_masks_ragged(fn, specs, capacities, rng, count=3):
    """`vmap` of `masked(fn)` gives each example what `fn` gives it alone."""
    texts = [spec.rpartition(":")[2] for spec in specs]
    masked, examples = shape_poly.masked(fn, *texts), []
    for sizes in trial_sizes(rng, capacities, 8 * count):
        args = [draw(rng, spec, sizes) for spec in specs]
        with contextlib.suppress(TypeError, ValueError, IndexError, ZeroDivisionError):
            expected = jax.jit(fn)(*args)
            pairs = zip(args, texts, strict=True)
            examples.append(
                (sizes, [poisoned(rng, x, shape_at(t, capacities)) for x, t in pairs], expected)
            )
        if len(examples) == count:
            break
    stacked = jax.tree.map(lambda *xs: np.stack(xs), *(example[:2] for example in examples))
    batch = jax.jit(jax.vmap(lambda sizes, buffers: masked(*buffers, **sizes)))(*stacked)
    for i, (sizes, _, expected) in enumerate(examples):
        assert_in_corner(jax.tree.map(lambda x, i=i: x[i], batch), expected, context=str(sizes))
