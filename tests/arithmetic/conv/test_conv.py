import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import jaxdist

pytestmark = pytest.mark.sampled(2)

CHANNELS_LAST = ("NHC", "HIO", "NHC")
CHANNELS_FIRST = ("NCH", "OIH", "NCH")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def by_definition(x, kernel, strides, pads, lhs_dilation, rhs_dilation, groups=1, batch_groups=1):
    """A channels-first conv in float64, one product at a time, with the gradients of `loss`."""
    sizes, window = np.array(x.shape[2:]), np.array(kernel.shape[2:])
    extents = np.maximum((sizes - 1) * lhs_dilation + 1, 0) + np.sum(pads, 1)
    counts = np.maximum((extents - (window - 1) * rhs_dilation - 1) // strides + 1, 0)
    batch, (outputs, inputs) = len(x) // batch_groups, kernel.shape[:2]
    result = np.zeros((batch, outputs, *counts))
    weights = np.cos(np.arange(result.size)).reshape(result.shape)
    dx, dkernel = np.zeros(x.shape), np.zeros(kernel.shape)
    for at, tap in itertools.product(np.ndindex(*counts), np.ndindex(*window)):
        place = np.multiply(at, strides) + np.multiply(tap, rhs_dilation) - np.array(pads)[:, 0]
        source, between = np.divmod(place, lhs_dilation)
        if between.any() or np.any((source < 0) | (source >= sizes)):
            continue
        for o in range(outputs):
            n, c = o * batch_groups // outputs * batch, o * groups // outputs * inputs
            read = (slice(n, n + batch), slice(c, c + inputs), *source)
            result[:, o, *at] += x[read] @ kernel[o, :, *tap].astype(np.float64)
            dx[read] += np.outer(weights[:, o, *at], kernel[o, :, *tap])
            dkernel[o, :, *tap] += weights[:, o, *at] @ x[read]
    return result, dx, dkernel


def with_gradients(fn):
    def run(x, kernel):
        result, pullback = jax.vjp(fn, x, kernel)
        weights = jnp.cos(jnp.arange(result.size, dtype=result.dtype)).reshape(result.shape)
        return result, *pullback(weights)

    return jax.jit(run)


def exported_and_loaded(fn, spec, x, kernel, constraints=()):
    """`fn` through plain `jax.export` and serialization, gradient included."""
    specs = jax.export.symbolic_args_specs((x, kernel), (spec, None), constraints)
    return jax.export.deserialize(jax.export.export(jax.jit(fn))(*specs).serialize(vjp_order=1))


@st.composite
def convs(draw):
    rank = draw(st.integers(1, 2))

    def per_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    groups, batch_groups = draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 2)]))
    x = normal(2, 8 * groups, *per_axis(4, 7))
    kernel = normal(8, 8, *per_axis(1, 3))
    pads = list(zip(per_axis(-2, 3), per_axis(-2, 3), strict=True))
    return x, kernel, per_axis(1, 3), pads, per_axis(1, 2), per_axis(1, 2), groups, batch_groups


@settings(max_examples=12)
@given(convs())
def test_values_and_gradients_follow_the_definition(case):
    x, kernel, *geometry, groups, batch_groups = case
    ours = with_gradients(lambda x, k: jaxdist.conv(x, k, *geometry, None, groups, batch_groups))
    assert_close(ours(x, kernel), by_definition(*case))


@pytest.mark.parametrize("pads", [(-1, 1), (2, -1)], ids=["in the result", "in the gradient"])
def test_negative_padding_does_not_read_past_the_edge(pads):
    x, kernel = normal(2, 8, 7), normal(8, 8, 2)
    ours = with_gradients(
        lambda x, k: jaxdist.conv(x.mT, k.T, (1,), [pads], dimension_numbers=CHANNELS_LAST).mT
    )
    assert_close(ours(x, kernel), by_definition(x, kernel, [1], [pads], [1], [1]))


@pytest.mark.parametrize("padding", ["SAME", "SAME_LOWER", "valid"])
def test_named_paddings_and_layouts_match_lax(padding):
    x, kernel = normal(7, 2, 3, 6), normal(4, 2, 5, 3)
    args = (x, kernel, (2, 3), padding, None, (1, 2), ("HNCW", "WHOI", "CWHN"))
    assert_close(jaxdist.conv(*args), lax.conv_general_dilated(*args))


@pytest.mark.parametrize(
    ("window", "stride", "padding", "lhs_dilation", "rhs_dilation"),
    [
        (3, 2, "SAME", 1, 1),
        (1, 2, "SAME", 1, 1),
        (2, 4, "SAME_LOWER", 1, 1),
        (3, 1, "VALID", 1, 2),
        (4, 3, "VALID", 1, 1),
        (3, 2, [(-1, 3)], 1, 1),
        (2, 2, [(4, 0)], 3, 2),
    ],
)
def test_gradient_exports_under_plain_jax(window, stride, padding, lhs_dilation, rhs_dilation):
    kernel = normal(3, 2, window)
    geometry = (stride,), padding, (lhs_dilation,), (rhs_dilation,)
    loaded = exported_and_loaded(
        lambda x, k: jaxdist.conv(x, k, *geometry), "b, 2, t", normal(1, 2, 9), kernel
    )
    for length in (1, 6, 11):  # At the first, a VALID window does not fit.
        x, pads = normal(2, 2, length), padding
        if isinstance(padding, str):
            pads = lax.padtype_to_pads([length], [(window - 1) * rhs_dilation + 1], [stride], pads)
        expected = by_definition(x, kernel, [stride], pads, [lhs_dilation], [rhs_dilation])
        assert_close(with_gradients(loaded.call)(x, kernel), expected)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "constraint"),
    [(3, 2, "SAME", "mod(t, 2) == 0"), (4, 4, "VALID", "mod(t, 8) == 0")],
)
def test_gradient_exports_where_the_stride_divides_the_size(window, stride, padding, constraint):
    def down_and_up(conv, conv_transpose, x, kernel):
        x = conv(x, kernel, (stride,), padding)
        return conv_transpose(x, kernel, (stride,), padding, dimension_numbers=CHANNELS_FIRST)

    x, kernel = normal(1, 2, 8), normal(2, 2, window)
    ours = functools.partial(down_and_up, jaxdist.conv, jaxdist.conv_transpose)
    theirs = functools.partial(down_and_up, lax.conv_general_dilated, lax.conv_transpose)
    loaded = exported_and_loaded(ours, "1, 2, t", x, kernel, [constraint])
    assert_close(with_gradients(loaded.call)(x, kernel), with_gradients(theirs)(x, kernel))


def test_a_chain_of_windows_that_may_not_fit_exports_under_plain_jax():
    def chain(conv, x, kernel):
        for _ in range(7):
            x = conv(x, kernel, (2,), "VALID")
        return jaxdist.conv_transpose(x, kernel, (2,), "SAME", dimension_numbers=CHANNELS_FIRST)

    kernel = normal(2, 2, 3) / 2
    loaded = exported_and_loaded(
        functools.partial(chain, jaxdist.conv), "1, 2, t", normal(1, 2, 9), kernel
    )
    for x in (normal(1, 2, 9), normal(1, 2, 400)):
        expected = with_gradients(functools.partial(chain, lax.conv_general_dilated))(x, kernel)
        assert_close(with_gradients(loaded.call)(x, kernel), expected)


def test_two_halvings_are_spelled_alike_for_plain_jax():
    def block(x):
        wide = jaxdist.conv(x, normal(2, 2, 3), (2,), [(1, 1)])
        return wide + jaxdist.conv(x, normal(2, 2, 1), (2,), "SAME")

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2, t"), jnp.float32)
    exported = jax.export.export(jax.jit(block))(spec)
    assert_close(exported.call(normal(1, 2, 5)), block(normal(1, 2, 5)))


@settings(max_examples=12)
@given(
    window=st.integers(1, 4),
    stride=st.integers(1, 4),
    dilation=st.integers(1, 2),
    padding=st.sampled_from(["SAME", "VALID", [(0, 1)], [(2, 0)]]),
    transpose_kernel=st.booleans(),
    consistent=st.booleans(),
)
def test_conv_transpose_matches_lax(
    window, stride, dilation, padding, transpose_kernel, consistent
):
    x = normal(2, 5, 3)
    kernel = normal(window, 2, 3) if transpose_kernel else normal(window, 3, 2)
    args = ((stride,), padding, (dilation,), None, transpose_kernel, None, None, consistent)
    assert_close(jaxdist.conv_transpose(x, kernel, *args), lax.conv_transpose(x, kernel, *args))


@pytest.mark.parametrize("length", [9, 10, 11])
def test_conv_transpose_with_output_padding_is_the_gradient_of_a_grouped_conv(length):
    kernel, pads = normal(6, 2, 4), [(1, 2)]
    forward, gradient, _ = by_definition(
        normal(2, 4, length), kernel, [3], pads, [1], [1], groups=2
    )
    result = jaxdist.conv_transpose(
        np.cos(np.arange(forward.size)).reshape(forward.shape),
        kernel,
        [3],
        pads,
        dimension_numbers=CHANNELS_FIRST,
        transpose_kernel=True,
        use_consistent_padding=True,
        output_padding=(length - 1) % 3,
        feature_group_count=2,
    )
    assert_close(result, gradient)


def test_lengths_at_the_edges():
    x = np.ones((1, 3, 1))
    assert jaxdist.conv_transpose(x, np.ones((4, 1, 1)), [4], "VALID").shape == (1, 12, 1)
    assert jaxdist.conv(x.mT, np.ones((1, 1, 5)), [1], "VALID").shape == (1, 1, 0)
    assert jaxdist.conv(np.ones((1, 1, 0)), x.mT, [1], [(2, 2)]).tolist() == [[[0, 0]]]
    with pytest.raises(ValueError, match=r"padding.*\(-5, 1\)"):
        jaxdist.conv(x.mT, np.ones((1, 1, 1)), [1], [(-5, 1)])


@pytest.mark.parametrize(
    ("lhs", "rhs", "preferred", "expected"),
    [
        (jnp.bfloat16, jnp.float32, None, jnp.float32),
        (jnp.uint8, jnp.float16, None, jnp.float16),
        (jnp.int8, jnp.int8, jnp.int32, jnp.int32),
        (jnp.complex64, jnp.float32, None, jnp.complex64),
        (jnp.bfloat16, jnp.bfloat16, None, jnp.bfloat16),
    ],
)
def test_dtypes_and_long_sums(lhs, rhs, preferred, expected):
    x, kernel = np.ones((1, 512, 8), lhs), np.ones((1, 512, 8), rhs)
    result = jaxdist.conv(x, kernel, [1], "VALID", preferred_element_type=preferred)
    assert (result.dtype, result.item()) == (expected, 4096)


def test_options_may_be_arrays_but_not_traced():
    x, kernel = normal(1, 2, 5), normal(3, 2, 2)
    spelled = jaxdist.conv(x, kernel, np.array([2]), np.array([[1, 0]]), None, [np.int64(1)])
    assert_close(spelled, jaxdist.conv(x, kernel, (2,), ((1, 0),)))
    with pytest.raises(TypeError, match=r"window_strides.*static_argnames"):
        jax.jit(lambda stride: jaxdist.conv(x, kernel, (stride,), "SAME"))(2)


def test_it_fits_the_hook_of_flax():
    layer = functools.partial(nn.Conv, 4, (3, 2), 2, feature_group_count=2)
    x = normal(2, 5, 6, 2)
    variables = {"params": {"kernel": normal(3, 2, 1, 4), "bias": normal(4)}}
    hooked = layer(conv_general_dilated=jaxdist.conv)
    assert_close(hooked.apply(variables, x), layer().apply(variables, x))


@pytest.mark.parametrize("stride", [1.0, True])
def test_an_earlier_call_does_not_let_a_bad_stride_pass(stride):
    x, kernel = normal(1, 1, 5), normal(1, 1, 2)
    jaxdist.conv(x, kernel, [1], "SAME")
    with pytest.raises(TypeError, match="conv: `window_strides`"):
        jaxdist.conv(x, kernel, [stride], "SAME")


def test_dimension_numbers_made_of_lists():
    x, kernel = normal(1, 1, 5), normal(1, 1, 2)
    layout = lax.ConvDimensionNumbers([0, 1, 2], [0, 1, 2], [0, 1, 2])
    actual = jaxdist.conv(x, kernel, [1], "SAME", dimension_numbers=layout)
    assert_close(actual, lax.conv_general_dilated(x, kernel, [1], "SAME"))


@pytest.mark.parametrize("flag", [0.5, "no", (True,)])
def test_a_flag_is_true_or_false(flag):
    with pytest.raises(TypeError, match="`transpose_kernel` must be True or False"):
        jaxdist.conv_transpose(normal(1, 2, 1), normal(2, 1, 1), [2], "SAME", transpose_kernel=flag)
