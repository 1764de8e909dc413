"""The training steps of varying_models.py in eager PyTorch, from the same initial weights."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.device import Device
from benchmarks.varying_models import CHANNELS, CNN, ENCODER, GRAPH, LAYERS, Task


def _dense(weights: Any, x: torch.Tensor) -> torch.Tensor:
    kernel = weights["kernel"].reshape(x.shape[-1], -1)
    return functional.linear(x, kernel.T, weights["bias"].reshape(-1))


def _layer_norm(weights: Any, x: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:], weights["scale"], weights["bias"], 1e-6)


def _attention(weights: Any, x: torch.Tensor) -> torch.Tensor:
    heads = weights["query"]["bias"].shape
    parts = (_dense(weights[name], x).unflatten(-1, heads) for name in ("query", "key", "value"))
    mixed = functional.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts))
    return _dense(weights["out"], mixed.transpose(1, 2).flatten(2))


def _encoder(params: Any, tokens: torch.Tensor) -> torch.Tensor:
    x = functional.embedding(tokens, params["Embed_0"]["embedding"])
    x = x + params["positions"][: tokens.shape[1]]
    for i in range(LAYERS):
        normalized = _layer_norm(params[f"LayerNorm_{2 * i}"], x)
        x = x + _attention(params[f"MultiHeadDotProductAttention_{i}"], normalized)
        hidden = _dense(params[f"Dense_{2 * i}"], _layer_norm(params[f"LayerNorm_{2 * i + 1}"], x))
        x = x + _dense(params[f"Dense_{2 * i + 1}"], functional.gelu(hidden, approximate="tanh"))
    return _dense(params[f"Dense_{2 * LAYERS}"], x.mean(1))


def _cnn(params: Any, images: torch.Tensor) -> torch.Tensor:
    x = images.permute(0, 3, 1, 2)  # channels last in memory, which is PyTorch's faster layout
    for i in range(len(CHANNELS)):
        kernel, norm = params[f"Conv_{i}"]["kernel"].permute(3, 2, 0, 1), params[f"BatchNorm_{i}"]
        if i in (1, 2):  # "SAME" at stride 2 pads an even size at its end alone.
            x = functional.pad(x, (x.shape[3] % 2, 1, x.shape[2] % 2, 1))
            x = functional.conv2d(x, kernel, stride=2)
        else:
            x = functional.conv2d(x, kernel, padding=1)
        x = functional.batch_norm(x, None, None, norm["scale"], norm["bias"], True).relu()
    return _dense(params["Dense_0"], x.mean((2, 3)))


def _graph(
    params: Any, nodes: torch.Tensor, senders: torch.Tensor, receivers: torch.Tensor
) -> torch.Tensor:
    x = _dense(params["Dense_0"], nodes)
    for i in range(LAYERS):
        pairs = torch.cat([x.index_select(0, senders), x.index_select(0, receivers)], 1)
        messages = _dense(params[f"Dense_{2 * i + 1}"], pairs).relu()
        received = torch.zeros_like(x).index_add(0, receivers, messages)
        x = _layer_norm(
            params[f"LayerNorm_{i}"], x + _dense(params[f"Dense_{2 * i + 2}"], received)
        )
    return _dense(params[f"Dense_{2 * LAYERS + 1}"], x.mean(0, keepdim=True))


def new_step(task: Task, state: Any, device: Device) -> Callable[..., Any]:
    """A step that is called as the task's own is, and keeps its state to itself."""
    device.set_up_torch()
    forward = {id(ENCODER): _encoder, id(CNN): _cnn, id(GRAPH): _graph}[id(task)]
    params = jax.tree.map(lambda x: device.tensor(np.array(x)).requires_grad_(), state[0])
    optimizer = torch.optim.Adam(jax.tree.leaves(params), 1e-3, fused=True)

    def step(state: Any, inputs: Any, labels: np.ndarray) -> tuple[Any, torch.Tensor]:
        optimizer.zero_grad()
        logits = forward(params, *map(device.tensor, inputs))
        loss = functional.cross_entropy(logits, device.tensor(labels).long())
        loss.backward()
        optimizer.step()
        return state, device.wait_for_torch(loss.detach())

    return step
