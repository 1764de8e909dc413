"""Ordinary Flax models, not adapted for export, which exported_training.py and the tests use."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp


class ResidualBlock(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x, train):
        norm = functools.partial(nn.BatchNorm, use_running_average=not train)
        y = nn.Conv(self.width, (3, 3), self.stride, use_bias=False)(x)
        y = nn.relu(norm()(y))
        y = norm()(nn.Conv(self.width, (3, 3), use_bias=False)(y))
        if x.shape != y.shape:
            x = norm()(nn.Conv(self.width, (1, 1), self.stride, use_bias=False)(x))
        return nn.relu(x + y)


class ResNet(nn.Module):
    """ResNet-18 by default. Each stage after the first halves the image."""

    widths: Sequence[int] = (64, 128, 256, 512)
    blocks_per_stage: int = 2
    classes: int = 10

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Conv(self.widths[0], (7, 7), 2, padding=3, use_bias=False)(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for stage, width in enumerate(self.widths):
            for block in range(self.blocks_per_stage):
                x = ResidualBlock(width, 2 if stage > 0 and block == 0 else 1)(x, train)
        return nn.Dense(self.classes)(x.mean((1, 2)))


class UNet(nn.Module):
    """Four levels by default. It upsamples by transposed convs, or by `jax.image.resize`."""

    widths: Sequence[int] = (16, 32, 64, 128, 256)
    resize: bool = False
    classes: int = 2

    @nn.compact
    def __call__(self, x):
        def convs(x, width):
            return nn.relu(nn.Conv(width, (3, 3))(nn.relu(nn.Conv(width, (3, 3))(x))))

        skips = []
        for width in self.widths[:-1]:
            skips.append(convs(x, width))
            x = nn.max_pool(skips[-1], (2, 2), (2, 2), "SAME" if self.resize else "VALID")
        x = convs(x, self.widths[-1])
        for skip in reversed(skips):
            width = skip.shape[-1]
            if self.resize:
                x = jax.image.resize(x, (*skip.shape[:-1], x.shape[-1]), "linear")
            else:
                x = nn.ConvTranspose(width, (2, 2), (2, 2))(x)
            x = convs(jnp.concatenate([x, skip], -1), width)
        return nn.Conv(self.classes, (1, 1))(x)


class TransformerBlock(nn.Module):
    heads: int = 4

    @nn.compact
    def __call__(self, x, mask=None):
        x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x), mask=mask)
        hidden = nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))
        return x + nn.Dense(x.shape[-1])(hidden)


class VisionTransformer(nn.Module):
    """Its position embeddings are learnt on a 14 x 14 grid and resized to the image's."""

    width: int = 192
    depth: int = 6
    patch: int = 16
    classes: int = 10

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(self.width, (self.patch, self.patch), self.patch)(x)
        batch, rows, columns, width = x.shape
        positions = self.param("positions", nn.initializers.normal(), (1, 14, 14, width))
        x += jax.image.resize(positions, (1, rows, columns, width), "cubic")
        token = self.param("token", nn.initializers.normal(), (1, 1, width))
        x = jnp.concatenate([jnp.tile(token, (batch, 1, 1)), x.reshape(batch, -1, width)], 1)
        for _ in range(self.depth):
            x = TransformerBlock()(x)
        return nn.Dense(self.classes)(nn.LayerNorm()(x)[:, 0])


class CausalTransformer(nn.Module):
    width: int = 128
    depth: int = 4
    vocabulary: int = 256

    @nn.compact
    def __call__(self, tokens):
        positions = self.param("positions", nn.initializers.normal(), (64, self.width))
        x = nn.Embed(self.vocabulary, self.width)(tokens)
        x += positions[None, : tokens.shape[1]]
        mask = nn.make_causal_mask(tokens)
        for _ in range(self.depth):
            x = TransformerBlock()(x, mask)
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))


class AudioEncoder(nn.Module):
    """Seven unpadded convs. Each output frame depends on 400 input samples."""

    width: int = 128

    @nn.compact
    def __call__(self, x):
        for kernel, stride in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
            x = nn.gelu(nn.LayerNorm()(nn.Conv(self.width, (kernel,), stride, "VALID")(x)))
        return x


class Case(NamedTuple):
    """A model, and how to export it."""

    model: nn.Module
    spec: str
    example: jax.ShapeDtypeStruct
    constraints: tuple[str, ...] = ()


_IMAGES = "b, h, w, 3", jax.ShapeDtypeStruct((2, 64, 64, 3), jnp.float32)

CASES = {
    "ResNet-18": Case(ResNet(), *_IMAGES),
    "ResNet of eight strided stages": Case(ResNet(range(8, 80, 8), blocks_per_stage=1), *_IMAGES),
    "U-Net": Case(UNet(), *_IMAGES, ("mod(h, 16) == 0", "mod(w, 16) == 0")),
    "U-Net that resizes": Case(UNet(resize=True), *_IMAGES),
    "vision transformer": Case(VisionTransformer(), *_IMAGES),
    "causal transformer": Case(
        CausalTransformer(), "b, t", jax.ShapeDtypeStruct((2, 16), jnp.int32), ("t <= 64",)
    ),
    "audio encoder": Case(
        AudioEncoder(), "b, t, 1", jax.ShapeDtypeStruct((2, 1600, 1), jnp.float32), ("t >= 400",)
    ),
}
