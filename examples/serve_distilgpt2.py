"""Export a language model's `generate`, and serve it from a process without transformers.

It needs the `zoo` extra, and downloads distilbert/distilgpt2 (350 MB) from the Hugging Face Hub.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from absl import app, flags

import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder for the program and its results.")

NAME = "distilbert/distilgpt2"
PROMPTS = (
    "The capital of France is",
    "My favourite thing about the sea",
    "The quick brown fox jumps over the lazy dog, and then it runs across the field, past the old",
)
NEW_TOKENS = 8

# This script serves in a process of its own. Its first lines block the libraries that made the
# program, to show that it needs none of them.
SERVER = """
import sys, time
sys.modules.update(transformers=None, flax=None, z3=None)
import numpy as np, shape_poly
from absl import app

def main(argv):
    file, requests, answers = argv[1:]
    program = shape_poly.load(file).padded(t=(16, 64))
    for t in (16, 64):  # No request compiles after this.
        program.warm(np.zeros((1, t), np.int32))

    results = {}
    for name, tokens in np.load(requests).items():
        started = time.perf_counter()
        results[name] = np.asarray(program(tokens))
        elapsed = time.perf_counter() - started
        print(f"  a prompt of {tokens.shape[1]:2} tokens took {1000 * elapsed:.0f} ms")
    np.savez(answers, **results)
    try:
        program(np.zeros((1, 100), np.int32))
    except ValueError as error:
        print("  A request that is too long is refused:", error)

app.run(main)
"""


def main(_):
    import transformers

    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)
    model = transformers.FlaxGPT2LMHeadModel.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    prompts = [np.array([tokenizer.encode(text)], np.int32) for text in PROMPTS]

    def generate(tokens):
        options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
        return model.generate(tokens, **options).sequences[:, -NEW_TOKENS:]

    file = out / "distilgpt2.safetensors"
    program = shape_poly.export_program(generate, "b, t", constraints=["t <= 512"])(prompts[0])
    program.save(file)
    print(program, f"Serving {file} from another process:", sep="\n", flush=True)

    requests, results = out / "distilgpt2_requests.npz", out / "distilgpt2_results.npz"
    np.savez(requests, *prompts)
    subprocess.run([sys.executable, "-c", SERVER, file, requests, results], check=True)

    for text, prompt, served in zip(PROMPTS, prompts, np.load(results).values(), strict=True):
        print(f"{text!r} goes on with {tokenizer.decode(served[0])!r}")
        np.testing.assert_array_equal(served, generate(prompt))
    print("These are the tokens that the model itself generates.")


if __name__ == "__main__":
    app.run(main)
