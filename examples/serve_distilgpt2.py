"""Export a language model's prefill and decode steps to one file, and generate text from it.

It needs the `zoo` extra, and downloads distilbert/distilgpt2 (350 MB) from the Hugging Face Hub.
The file is served by serve_generator.py, in a process that cannot import transformers.
"""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder for the programs.")

NAME = "distilbert/distilgpt2"
PROMPTS = (
    "The capital of France is",
    "My favourite thing about the sea",
    "Once",
    "The quick brown fox jumps over the lazy dog, and then it runs across the field, past the old",
)
NEW_TOKENS = 8
CACHE_LENGTH = 128


def steps_of(model):
    """Each step returns the next token, and the state that holds the key-value cache."""

    def decode(input_ids, state):
        outputs = model(input_ids, **state)
        token = outputs.logits[:, -1:].argmax(-1)
        return token, model.update_inputs_for_generation(outputs, dict(state))

    def prefill(input_ids):
        return decode(input_ids, model.prepare_inputs_for_generation(input_ids, CACHE_LENGTH))

    return prefill, decode


def export_steps(model):
    (prefill, decode), prompt = steps_of(model), np.zeros((1, 4), np.int32)
    export_decode = shape_poly.export_program(decode, None, None, donate_argnums=1)
    return {
        "prefill": shape_poly.export_program(prefill, "1, t")(prompt).padded(t=(16, 64)),
        "decode": export_decode(*jax.eval_shape(prefill, prompt)),
    }


def main(_):
    import transformers

    model = transformers.FlaxGPT2LMHeadModel.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    file = Path(OUT.value) / "distilgpt2.safetensors"
    file.parent.mkdir(parents=True, exist_ok=True)
    shape_poly.save_all(file, export_steps(model))

    prompts = [tokenizer.encode(text) for text in PROMPTS]
    server = Path(__file__).with_name("serve_generator.py")
    command = [sys.executable, server, file, str(NEW_TOKENS), json.dumps(prompts)]
    answers = json.loads(subprocess.check_output(command))

    options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
    for text, prompt, served in zip(PROMPTS, prompts, answers, strict=True):
        print(f"{text!r} goes on with {tokenizer.decode(served)!r}")
        expected = model.generate(np.array([prompt]), **options).sequences[0, len(prompt) :]
        np.testing.assert_array_equal(served, expected)
    print("These are the tokens that the model itself generates.")


if __name__ == "__main__":
    app.run(main)
