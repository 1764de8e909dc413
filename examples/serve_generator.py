"""Generate tokens from the file that serve_distilgpt2.py writes, for several prompts at once.

Usage: serve_generator.py FILE NEW_TOKENS PROMPTS. The prompts and the output are lists in JSON.
"""

import concurrent.futures
import json
import sys

import jax

import shape_poly


def main(file, count, prompts):
    sys.modules.update(transformers=None, flax=None, z3=None)  # to show that it needs none of them
    programs = shape_poly.load_all(file)
    prefill, decode = programs["prefill"], programs["decode"]
    for length in (16, 64):
        prefill.warm([[0] * length])
    decode.warm(*prefill([[0]]))

    def generate(prompt):
        token, state = prefill(input_ids=[prompt])
        tokens = [token.item()]
        while len(tokens) < int(count):
            token, state = decode(token, state)  # It updates the cache in place.
            tokens.append(token.item())
        return tokens

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        print(json.dumps(list(pool.map(generate, json.loads(prompts)))))
    assert not any("compile" in name for name in events), "a request had to compile"


if __name__ == "__main__":
    main(*sys.argv[1:])
