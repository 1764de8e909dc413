"""Flax, Equinox, Haiku and dm_pix."""

import functools

import dm_pix
import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
from flax import nnx

from tests.zoo.entry import random_like, register

ENTRIES = []
flax, equinox, haiku, pix = (register(ENTRIES, n) for n in ("Flax", "Equinox", "Haiku", "dm_pix"))
KEY = jax.random.key(0)
IMAGE, SEQUENCE = "b, h, w, 3", "b, t, 4"


def initialized(module, spec):
    shape = [int(size) if size.isdigit() else 32 for size in spec.split(", ")]
    return random_like(jax.eval_shape(module.init, KEY, jnp.zeros(shape)))


def linen(name, module, spec):
    flax(name, spec)(lambda: functools.partial(module.apply, initialized(module, spec)))


def transformed(name, fn, spec, **options):
    module = hk.without_apply_rng(hk.transform(fn))
    build = lambda: functools.partial(module.apply, initialized(module, spec))  # noqa: E731
    haiku(name, spec, **options)(build)


linen("Conv with circular padding", nn.Conv(2, (3, 3), padding="CIRCULAR"), IMAGE)
linen("Conv with reflected padding", nn.Conv(2, (3, 3), 2, padding="REFLECT"), IMAGE)
linen("ConvTranspose", nn.ConvTranspose(2, (3, 3), (2, 2)), IMAGE)
linen("GroupNorm", nn.GroupNorm(3), IMAGE)
linen("LSTM", nn.RNN(nn.OptimizedLSTMCell(4)), SEQUENCE)
linen("Bidirectional GRU", nn.Bidirectional(nn.RNN(nn.GRUCell(4)), nn.RNN(nn.GRUCell(4))), SEQUENCE)


@flax("NNX attention", SEQUENCE)
def _():
    return nnx.MultiHeadAttention(2, 4, decode=False, rngs=nnx.Rngs(0))


@equinox("MaxPool1d that rounds up", "b, 3, t")
def _():
    return jax.vmap(eqx.nn.MaxPool1d(2, 2, use_ceil=True))


@equinox("AdaptiveAvgPool2d", "b, 3, h, w", sizes=[{"h": 8, "w": 12}, {"h": 9}, {"h": 7, "w": 5}])
def _():
    return jax.vmap(eqx.nn.AdaptiveAvgPool2d(4))


@equinox("Conv2d with reflected padding", "b, 3, h, w")
def _():
    return jax.vmap(eqx.nn.Conv2d(3, 2, 3, 2, "SAME", padding_mode="REFLECT", key=KEY))


@equinox("MultiheadAttention", SEQUENCE)
def _():
    attention = eqx.nn.MultiheadAttention(2, 4, key=KEY)
    return jax.vmap(lambda x: attention(x, x, x))


@equinox("GRUCell under `scan`", SEQUENCE)
def _():
    cell = eqx.nn.GRUCell(4, 4, key=KEY)
    return jax.vmap(lambda xs: jax.lax.scan(lambda h, x: (cell(x, h),) * 2, jnp.zeros(4), xs)[1])


def unroll(x):
    core = hk.LSTM(4)
    return hk.dynamic_unroll(core, x, core.initial_state(x.shape[0]), time_major=False)[0]


def small_resnet(x):
    model = hk.nets.ResNet(
        (1,) * 4, 5, {"decay_rate": 0.9}, bottleneck=False, channels_per_group=(4, 4, 8, 8)
    )
    return model(x, is_training=True)


@haiku("ResNet", IMAGE)
def _():
    module = hk.without_apply_rng(hk.transform_with_state(small_resnet))
    params, state = initialized(module, IMAGE)
    return lambda x: module.apply(params, state, x)[0]


transformed("LSTM under `dynamic_unroll`", unroll, SEQUENCE)
transformed("AvgPool", lambda x: hk.AvgPool(3, 2, "SAME")(x), IMAGE)
transformed("Conv2DTranspose", lambda x: hk.Conv2DTranspose(2, 3, 2)(x), IMAGE)
transformed(
    "MultiHeadAttention",
    lambda x: hk.MultiHeadAttention(2, 4, w_init=hk.initializers.VarianceScaling())(x, x, x),
    SEQUENCE,
)

pix("`center_crop`", IMAGE)(lambda: lambda x: dm_pix.center_crop(x, 40, 40))
pix("`resize_with_crop_or_pad`", IMAGE)(lambda: lambda x: dm_pix.resize_with_crop_or_pad(x, 40, 40))
pix("`random_crop`", "h, w, 3", sizes=[{"h": 16, "w": 16}, {"h": 16}, {"h": 21, "w": 30}])(
    lambda: lambda x: dm_pix.random_crop(KEY, x, (16, 16, 3))
)
pix("`ssim`", IMAGE, sizes=[{"h": 12, "w": 30}, {"h": 9}, {"w": 10}])(
    lambda: lambda x: dm_pix.ssim(x, x**2, return_map=True)
)
pix("`gaussian_blur`", IMAGE)(lambda: lambda x: dm_pix.gaussian_blur(x, 1.0, 5))
pix("`rotate`", "h, w, 3")(lambda: lambda x: dm_pix.rotate(x, 0.3))
