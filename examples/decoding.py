"""Decode a batch of different requests through one compiled step, exported for every size.

The language model is a table of next-token logits in bfloat16, so that NumPy can say exactly which
tokens may follow which, and how often.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

import jaxdist
import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the export to.")
LENGTH = 200
ALL = 2**31 - 1  # a top_k that keeps every token
REQUESTS = {  # temperature, top_k, top_p, min_p
    "greedy": (0.0, ALL, 1.0, 0.0),
    "plain": (1.0, ALL, 1.0, 0.0),
    "top-k": (0.8, 5, 1.0, 0.0),
    "top-p": (0.7, ALL, 0.9, 0.0),
    "min-p": (1.5, ALL, 1.0, 0.1),
    "all at once": (1.2, 20, 0.8, 0.2),
}


def step(key, table, tokens, temperature, top_k, top_p, min_p):
    """Return the next token of each request. Each setting has one entry per request."""
    tempered = jaxdist.Categorical(logits=table[tokens]).temper(temperature)
    return tempered.truncate(top_k=top_k, top_p=top_p, min_p=min_p, keep_ties=False).sample(key)


def as_columns(requests):
    dtypes = np.float32, np.int32, np.float32, np.float32
    return list(map(np.array, zip(*requests, strict=True), dtypes))


def next_token_probs(table, temperature, top_k, top_p, min_p):
    """Return what one request should draw from after each token, by sorting in float64."""
    logits = np.float64(table)
    order = np.argsort(-logits, kind="stable")
    gaps = np.take_along_axis(logits, order, -1) - logits.max(-1, keepdims=True)
    weights = np.exp(gaps / (temperature or 1))
    weights[:, top_k if temperature else 1 :] = 0
    before = weights.cumsum(-1) - weights
    weights[(before >= top_p * weights.sum(-1, keepdims=True)) | (weights < min_p)] = 0
    return np.take_along_axis(weights / weights.sum(-1, keepdims=True), order.argsort(), -1)


def audit(text, probs):
    """Compare a generated text with the probabilities that it should follow.

    Returns the number of tokens that should never have been drawn, and how much more often than
    expected the most likely token was drawn, in standard deviations.
    """
    previous, following = text[:-1], text[1:]
    forbidden = np.sum((following < 0) | (probs[previous, following] == 0))
    chance = probs.max(-1)[previous]
    surplus = np.sum((following == probs.argmax(-1)[previous]) - chance)
    return forbidden, surplus / max(np.sqrt(np.sum(chance * (1 - chance))), 1)


def serve(compiled_step, names, vocabulary):
    rng = np.random.default_rng(vocabulary)
    table = rng.normal(0, 2, (vocabulary, vocabulary)).astype(jnp.bfloat16)
    settings = as_columns(REQUESTS[name] for name in names)
    tokens = [rng.integers(vocabulary, size=len(names), dtype=np.int32)]
    for key in jax.random.split(jax.random.PRNGKey(0), LENGTH):
        tokens.append(compiled_step(key, table, tokens[-1], *settings))
    print(f"A batch of {len(names)}, with a vocabulary of {vocabulary}:")
    for name, text in zip(names, np.transpose(tokens), strict=True):
        forbidden, surplus = audit(text, next_token_probs(table, *REQUESTS[name]))
        print(
            f"  {name:12} {forbidden} forbidden tokens, top token's count off by {surplus:+.1f} σ"
        )
        if forbidden or abs(surplus) > 4:
            raise SystemExit("The tokens do not follow the request's distribution.")


def main(_):
    example = np.zeros((3, 3), jnp.bfloat16), np.zeros(6, np.int32), *as_columns(REQUESTS.values())
    export = shape_poly.export(step, None, "v, v", *["b"] * 5, platforms=("cpu", "cuda", "tpu"))
    path = Path(OUT.value) / "decoding.jaxexport"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(export(jax.random.PRNGKey(0), *example).serialize())
    print(f"Exported once, with batch and vocabulary symbolic, to {path}", flush=True)

    compiled_step = jax.jit(jax.export.deserialize(bytearray(path.read_bytes())).call)
    serve(compiled_step, list(REQUESTS), 300)
    serve(compiled_step, ["top-p", "greedy"], 1501)


if __name__ == "__main__":
    app.run(main)
