"""Export a pretrained language model, save it, and serve it from a process without transformers.

It needs the `zoo` extra, and downloads distilbert/distilgpt2 (350 MB) from the Hugging Face Hub.
"""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder for the program and its results.")

NAME = "distilbert/distilgpt2"
TEXT = (
    "The quick brown fox jumps over the lazy dog, and then it runs across the field, past the old "
    "barn and down to the river, where it stops to drink before the sun goes down behind the hills."
)
LENGTHS = (1, 2, 3, 5, 8, 9, 13, 16, 17, 21, 30, 34, 40)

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
    for t in (16, 64):
        program.warm(np.zeros((1, t), np.int32))

    results = {}
    for name, tokens in np.load(requests).items():
        started = time.perf_counter()
        results[name] = np.asarray(program(tokens)["logits"][0, -1:])
        print(f"  {tokens.shape[1]:2} tokens in {1000 * (time.perf_counter() - started):.0f} ms")
    np.savez(answers, **results)
    try:
        program(np.zeros((1, 2000), np.int32))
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
    tokens = np.array([tokenizer.encode(TEXT)], np.int32)

    file = out / "distilgpt2.safetensors"
    program = shape_poly.export_program(model, "b, t")(tokens)
    program.save(file)
    print(program, f"Serving {file} from another process:", sep="\n", flush=True)

    requests, results = out / "distilgpt2_requests.npz", out / "distilgpt2_results.npz"
    np.savez(requests, *(tokens[:, :length] for length in LENGTHS))
    subprocess.run([sys.executable, "-c", SERVER, file, requests, results], check=True)

    # The model is causal, so one call of the original gives the answer to every request.
    original = jax.jit(lambda params: model(tokens, params=params).logits)(model.params)
    served = np.concatenate([*np.load(results).values()])
    expected = np.asarray(original)[0, np.array(LENGTHS) - 1]
    np.testing.assert_allclose(served, expected, rtol=1e-4, atol=1e-3)
    print(f"The logits differ from the model's by at most {np.abs(served - expected).max():.1e}.")
    print(f"The longest request is followed by {tokenizer.decode(served[-1].argmax())!r}.")


if __name__ == "__main__":
    app.run(main)
