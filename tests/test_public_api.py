"""The public names and signatures. Released programs rely on each line of this file."""

import inspect
import pickle
import pydoc
import re
import typing
from pathlib import Path

import jax
import pytest

import jaxdist
import shape_poly

SHAPE_POLY = """
parse_spec(spec, arg_shape, *, constraints=(), scope=None)
symbolic_equal_dim(a, b)
symbolic_equal_one_of_dim(d, dims)
symbolic_equal_shape(s1, s2)
decide(a, relation, b)
dimension_as_value(d)
divide_shape_sizes(s1, s2)
broadcast_shapes(*shapes)
broadcast_to(x, shape)
reshape(x, shape)
conv_shape(lhs_shape, rhs_shape, window_strides, padding, lhs_dilation=None, rhs_dilation=None,
    dimension_numbers=None, feature_group_count=1, batch_group_count=1)
conv_transpose_shape(lhs_shape, rhs_shape, strides, padding, rhs_dilation=None,
    dimension_numbers=None, transpose_kernel=False, precision=None, preferred_element_type=None,
    use_consistent_padding=False, *, output_padding=0, feature_group_count=1)
reduce_window_shape(shape, window_dimensions, window_strides, padding, base_dilation=None,
    window_dilation=None)
gather_shape(operand_shape, indices_shape, dimension_numbers, slice_sizes)
classify_gather(operand_shape, indices_shape, dimension_numbers, slice_sizes)
export(fn, *specs, constraints=(), platforms=None, vjp_order=0, disabled_checks=())
export_program(fn, *specs, constraints=(), platforms=None, vjp_order=0, max_cases=64, keywords=None,
    donate_argnums=(), disabled_checks=())
load(path)
save_all(path, programs)
load_all(path)
jit(fn, *specs, keywords=None, buckets=None, constraints=(), static_argnums=(), static_argnames=(),
    donate_argnums=(), donate_argnames=())
masked(fn, *specs, constraints=(), return_shapes=False)
Program
Case
verify(exported, fn, *examples, rtol=0.0001, atol=0.0001)
Dim
Verdict
InconclusiveDimensionOperation
"""

PROGRAM = """
accepts(self, /, *args, **kwargs)
warm(self, /, *args, **kwargs)
padded(self, **buckets)
save(self, path)
"""

JAXDIST = """
floor(x, *, gradient='zero')
floor_divide(x, y)
floor_mod(x, y)
average(a, axis=None, weights=None, returned=False, *, keepdims=False)
multinomial(key, weights, num_samples=1, *, replacement=True, from_logits=False,
    scheme='independent')
multinomial_log_prob(draws, weights, *, replacement=True, from_logits=False)
linear_cross_entropy(hidden, kernel, labels, *, bias=None, ignore_index=None, label_smoothing=0.0,
    z_loss=0.0, softcap=None, return_entropy=False)
Categorical(*, logits=None, probs=None, validate=True)
prob2logit(prob, binary=True)
logit2prob(logit, binary=True)
sum_right_most(x, ndim)
constraint_check(condition, message)
digamma
gammaln
erf
erfinv
resize(image, shape=None, method='linear', antialias=None, precision=Precision.HIGHEST, *,
    axes=None, align_corners=False, convention='jax', scale=None, dtype=None)
resized_crop(image, box, shape, method='linear', *, antialias=True, dtype=None, fill_value=0,
    channel_axis=-1)
grid_sample(image, grid, method='linear', *, padding_mode='zeros', align_corners=False,
    units='normalized', fill_value=0, channel_axis=-1)
affine_grid(theta, shape, *, align_corners=False, units='normalized')
bilinear_sampler(image, x, y)
roi_align(image, boxes, shape, *, batch_index=None, spatial_scale=1.0, sampling_ratio=None,
    aligned=True, where=None)
divisive_normalization(image, kernel=None, *, threshold=0.0001, thresval=0.0001, channel_axis=-1)
subtractive_normalization(image, kernel=None, *, channel_axis=-1)
contrastive_normalization(image, kernel=None, *, threshold=0.0001, thresval=0.0001,
    channel_axis=-1)
conv(lhs, rhs, window_strides, padding, lhs_dilation=None, rhs_dilation=None,
    dimension_numbers=None, feature_group_count=1, batch_group_count=1, precision=None,
    preferred_element_type=None, out_sharding=None)
conv_transpose(lhs, rhs, strides, padding, rhs_dilation=None, dimension_numbers=None,
    transpose_kernel=False, precision=None, preferred_element_type=None,
    use_consistent_padding=False, *, output_padding=0, feature_group_count=1)
"""

CATEGORICAL = """
logits
probs
batch_shape
num_categories
event_shape
dtype
log_prob(self, value, *, where=None)
prob(self, value)
cdf(self, value)
quantile(self, q)
entropy(self, *, where=None)
cross_entropy(self, other, *, where=None)
kl_divergence(self, other, *, where=None)
mode(self)
mean(self)
variance(self)
sample(self, key, sample_shape=())
sample_and_log_prob(self, key, sample_shape=())
relaxed_sample(self, key, temperature, sample_shape=(), *, hard=False)
temper(self, temperature)
truncate(self, *, top_k=None, top_p=None, min_p=None, keep_ties=True)
"""


def without_annotations(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(parameters))


@pytest.mark.parametrize(
    ("owner", "listing"),
    [
        (shape_poly, SHAPE_POLY),
        (shape_poly.Program, PROGRAM),
        (jaxdist, JAXDIST),
        (jaxdist.Categorical, CATEGORICAL),
    ],
    ids=["shape_poly", "Program", "jaxdist", "Categorical"],
)
def test_names_and_signatures(owner, listing):
    pinned = dict(re.findall(r"^(\w+)(.*)$", listing.replace("\n    ", " "), re.MULTILINE))
    public = {name for name in dir(owner) if not name.startswith("_")}
    assert public == set(pinned) == set(getattr(owner, "__all__", public))
    for name, signature in pinned.items():
        if signature:
            assert without_annotations(getattr(owner, name)) == signature, name


def test_help_spells_out_no_alias():
    """Without `from __future__ import annotations`, each `ArrayLike` is a long union."""
    for name in jaxdist.__all__:
        public = getattr(jaxdist, name)
        if public.__module__.startswith("jaxdist"):
            assert not re.search(r"Union\[|numpy\.ndarray|jax\._src", pydoc.render_doc(public)), (
                name
            )
            typing.get_type_hints(public)  # the names still resolve
    assert "labels: 'ArrayLike'" in pydoc.render_doc(jaxdist.linear_cross_entropy)


def test_a_pickle_of_an_op_names_no_private_module():
    for name in jaxdist.__all__:
        stored = pickle.dumps(getattr(jaxdist, name))
        assert b"jaxdist._" not in stored
        assert pickle.loads(stored) is getattr(jaxdist, name)


def test_names_that_are_jaxs_own():
    assert shape_poly.InconclusiveDimensionOperation is jax.errors.InconclusiveDimensionOperation
    for name in ("digamma", "gammaln", "erf", "erfinv"):
        assert getattr(jaxdist, name) is getattr(jax.scipy.special, name)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        (
            jaxdist,
            r"jax\._src|shape_poly(\.| import )_(?!rules\.conv|masking|algebra|tracing\.numbers)",
        ),
        (shape_poly, r"(from|import) (jax\._src|jaxdist)"),
    ],
    ids=["jaxdist", "shape_poly"],
)
def test_imports_run_one_way_through_public_names(package, forbidden):
    """But for the geometry of a conv, the ops' masking rules, and rounding as in float64."""
    sources = list(Path(package.__file__).parent.rglob("*.py"))
    assert sources
    assert [path for path in sources if re.search(forbidden, path.read_text())] == []
