"""Top-p decoding inside `lax.scan`, exported once for every batch and vocabulary.

The language model is a table of next-token logits, so that NumPy can say exactly which tokens may
follow which, and how often.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxdist
import shape_poly

LENGTH = 200


def decode(key, table, prompts, top_p):
    """Return `(batch, LENGTH)` tokens that continue `prompts`, each row with its own `top_p`."""

    def step(tokens, key):
        tokens = jaxdist.Categorical(logits=table[tokens]).truncate(top_p=top_p).sample(key)
        return tokens, tokens

    return jax.lax.scan(step, prompts, jax.random.split(key, LENGTH))[1].T


def make_inputs(batch, vocabulary):
    rng = np.random.default_rng(vocabulary)
    return (
        jax.random.PRNGKey(batch),
        rng.normal(0, 2, (vocabulary, vocabulary)).astype(np.float32),
        rng.integers(vocabulary, size=batch, dtype=np.int32),
        rng.uniform(0.5, 0.95, batch).astype(np.float32),
    )


def audit(tokens, table, prompts, top_p):
    """Return how many tokens lie outside their nucleus, and how far the favourites' count is from
    what it should be, in standard deviations."""
    probs = np.exp(table.astype(np.float64))
    probs /= probs.sum(-1, keepdims=True)
    ranks = np.argsort(np.argsort(-probs))
    descending = -np.sort(-probs)
    mass_before = descending.cumsum(-1) - descending
    outside, surplus, variance = 0, 0, 0
    for row, prompt, p in zip(tokens, prompts, top_p, strict=True):
        previous = np.append(prompt, row[:-1])
        rank = ranks[previous, row]
        outside += np.sum((mass_before[previous, rank] > p + 1e-6) | (row < 0))
        chance = (descending[:, 0] / np.sum(descending * (mass_before < p), -1))[previous]
        surplus += np.sum((rank == 0) - chance)
        variance += np.sum(chance * (1 - chance))
    return outside, surplus / np.sqrt(variance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/examples"))
    path = parser.parse_args().out / "top_p_decoding.jaxexport"

    export = shape_poly.export(decode, None, "v, v", "b", "b", platforms=("cpu", "cuda", "tpu"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(export(*make_inputs(2, 5)).serialize())
    print(f"Exported once, with batch and vocabulary symbolic, to {path}", flush=True)

    program = jax.export.deserialize(bytearray(path.read_bytes()))
    for batch, vocabulary in [(1, 27), (32, 300), (7, 1501)]:
        key, *inputs = make_inputs(batch, vocabulary)
        tokens = np.asarray(program.call(key, *inputs))
        outside, deviation = audit(tokens, *inputs)
        print(
            f"batch {batch:2}, vocabulary {vocabulary:4}: {outside} of {tokens.size} outside "
            f"the nucleus, favourites {deviation:+.1f} standard deviations from their share",
            flush=True,
        )
        if outside or abs(deviation) > 4:
            raise SystemExit("The tokens do not follow the truncated distribution.")


if __name__ == "__main__":
    main()
