"""A language model's loss and its gradients, from hidden states and the output kernel."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.workload import Contest, GpuProgram, InTorch, Jitted, Plain, Workload, close

TIMED, LARGE = (2048, 256, 32000), (4096, 2048, 131072)  # tokens, features and classes
CAPPED = (2048, 256, 131072)


def with_gradients(loss):
    return jax.value_and_grad(lambda *args: loss(*args).mean(), (0, 1))


def by_optax(hidden, kernel, labels):
    import optax

    return optax.softmax_cross_entropy_with_integer_labels(hidden @ kernel, labels)


def in_chunks(hidden, kernel, labels):
    return jaxdist.linear_cross_entropy(hidden, kernel, labels)


def by_log_prob(hidden, kernel, labels):
    return -jaxdist.Categorical(logits=hidden @ kernel).log_prob(labels)


def in_pytorch(hidden, kernel, labels, tensor, *, chunked):
    import torch
    import torch.nn.functional as F

    inputs = [tensor(x).requires_grad_() for x in (hidden, kernel.T.copy())]
    target = tensor(labels).long()
    if chunked:
        from torch.nn import LinearCrossEntropyOptions  # An older PyTorch leaves this peer out.

    def run():
        if chunked:
            loss = F.linear_cross_entropy(*inputs, target, options=LinearCrossEntropyOptions())
        else:
            loss = F.cross_entropy(F.linear(*inputs), target)
        return loss, *torch.autograd.grad(loss, inputs)

    return Plain(run, lambda results: (results[0], results[1], results[2].T))


def timed(loss, scale):
    rng, (tokens, features, classes) = np.random.default_rng(0), TIMED
    hidden = rng.standard_normal((scale * tokens, features), np.float32)
    kernel = rng.standard_normal((features, classes), np.float32) / features**0.5
    args = [hidden, kernel, rng.integers(classes, size=len(hidden), dtype=np.int32)]
    peers = {
        "optax": lambda: Jitted(with_gradients(by_optax), args),
        "PyTorch": InTorch(partial(in_pytorch, *args, chunked=False)),
        "PyTorch in chunks": InTorch(partial(in_pytorch, *args, chunked=True)),
    }
    return Contest(Jitted(with_gradients(loss), args), peers, close(1e-4))


def capped_with_entropies(hidden, kernel, labels):
    both = jaxdist.linear_cross_entropy(hidden, kernel, labels, softcap=30, return_entropy=True)
    return both[0] - 0.01 * both[1]


def beside_the_plain_loss(scale):
    rng, (tokens, features, classes) = np.random.default_rng(0), CAPPED
    hidden = rng.standard_normal((scale * tokens, features), np.float32)
    kernel = rng.standard_normal((features, classes), np.float32) / features**0.5
    args = [hidden, kernel, rng.integers(classes, size=len(hidden), dtype=np.int32)]

    def similar(ours, plain):  # small logits are hardly capped, and the bonus is a hundredth
        np.testing.assert_allclose(ours[0], plain[0], rtol=0.02)

    peers = {"plain loss": lambda: Jitted(with_gradients(in_chunks), args)}
    return Contest(Jitted(with_gradients(capped_with_entropies), args), peers, similar)


def large_arguments(dtype):
    tokens, features, classes = LARGE
    specs = ((tokens, features), dtype), ((features, classes), dtype), ((tokens,), jnp.int32)
    return [jax.ShapeDtypeStruct(*spec) for spec in specs]


def main():
    """Print the temporary memory on this device at the large size, which is only compiled."""
    for dtype in ("float32", "bfloat16"):
        for loss in (in_chunks, by_log_prob, by_optax):
            compiled = jax.jit(with_gradients(loss)).lower(*large_arguments(dtype)).compile()
            size = compiled.memory_analysis().temp_size_in_bytes
            print(f"{dtype}, {loss.__name__}: {size / 2**30:.2f} GiB")


WORKLOADS = [
    Workload(
        "loss and gradients, 2048 tokens × 256 × 32000",
        label,
        partial(timed, loss),
        targets,
        grows=loss is in_chunks,  # ten times the logits would not fit
        memory_peers=["optax"],
    )
    for label, loss, targets in [
        ("linear_cross_entropy", in_chunks, {"optax": 0.7, "PyTorch|PyTorch in chunks": 1}),
        ("log_prob behind a matmul", by_log_prob, {}),
    ]
]
WORKLOADS.append(
    Workload(
        "loss and gradients, 2048 tokens × 256 × 131072",
        "linear_cross_entropy with a soft cap and entropies",
        beside_the_plain_loss,
        {"plain loss": 1 / 1.3},
        grows=False,
        most_temporary_bytes=64 * 2**20,
        memory_peers=["plain loss"],
    )
)

GPU_PROGRAMS = [
    GpuProgram(
        f"{label} and its gradients, 4096 × 2048 × 131072, {dtype}",
        with_gradients(loss),
        large_arguments(dtype),
        most_temporary_bytes=limit,
        plain=with_gradients(by_optax),
    )
    for label, loss, limit in [
        ("linear_cross_entropy", in_chunks, 0.6 * 2**30),
        ("log_prob behind a matmul", by_log_prob, None),
    ]
    for dtype in ("float32", "bfloat16")
]

if __name__ == "__main__":
    main()
