"""Train a digit classifier at a new resolution each step, save it, and serve it at others."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxdist
import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder for the program and the picture.")

SMALLEST, LARGEST = 8, 32  # of a height or a width in training
UNSEEN_SIZES = [(9, 11), (17, 17), (28, 19), (45, 64), (101, 75)]
MODEL_SIZE = (12, 12)
STEPS = 450
BATCH = 64
REQUIRED_ACCURACY = 0.95
OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(4e-3, STEPS), weight_decay=0.01)


def initial_params(key):
    shapes = [(3, 3, 1, 16), (3, 3, 16, 32), (6 * 6 * 32, 10)]
    draw = jax.nn.initializers.he_normal()
    keys = jax.random.split(key, len(shapes))
    return [(draw(k, shape), jnp.zeros(shape[-1])) for k, shape in zip(keys, shapes, strict=True)]


def classify(params, images):
    """Return the logits for (batch, height, width, 1) images of any size."""
    *convs, (weight, bias) = params
    x = jaxdist.resize(images, MODEL_SIZE, axes=(1, 2))
    for (kernel, offset), stride in zip(convs, (1, 2), strict=True):
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)
        x = jax.nn.relu(x + offset)
    return x.reshape(x.shape[0], -1) @ weight + bias


def train_step(state, images, labels, noise):
    """Train on one batch, shown at the resolution of `noise`."""
    params, optimizer_state, difficulty, key = state
    key, draw_key = jax.random.split(key)

    # Importance sampling: draw hard examples more often, and give them less weight in the loss,
    # so that it still estimates the mean loss over the whole dataset.
    drawn = jaxdist.multinomial(draw_key, difficulty, BATCH)
    shown = jaxdist.resize(images[drawn], noise.shape[1:3], axes=(1, 2)) + noise

    def objective(params):
        losses = -jaxdist.Categorical(logits=classify(params, shown)).log_prob(labels[drawn])
        return jaxdist.average(losses, weights=1 / difficulty[drawn]), losses

    (loss, losses), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    updates, optimizer_state = OPTIMIZER.update(gradients, optimizer_state, params)
    difficulty = difficulty.at[drawn].set(losses + 0.05)  # easy examples still come up
    return (optax.apply_updates(params, updates), optimizer_state, difficulty, key), loss


def train(images, labels):
    key, params_key = jax.random.split(jax.random.key(0))
    params = initial_params(params_key)
    state = params, OPTIMIZER.init(params), jnp.ones(len(labels)), key
    step = shape_poly.jit(train_step, None, None, None, "_, h, w, 1", buckets=(16, 32))
    rng, sizes, events = np.random.default_rng(0), set(), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for number in range(STEPS):
        height, width = rng.integers(SMALLEST, LARGEST + 1, 2)
        sizes.add((height, width))
        noise = 0.1 * rng.standard_normal((BATCH, height, width, 1), np.float32)
        state, loss = step(state, images, labels, noise)
        if number % 49 == 0:
            print(f"  step {number:4}  {height:2} × {width:<2}  loss {float(loss):.4f}", flush=True)
    compilations = sum(name.endswith("backend_compile_duration") for name in events)
    print(f"That took {compilations} compilations, where jax.jit would need {len(sizes)}:\n{step}")
    return state[0]


def classify_in_fresh_process(model, batches, folder):
    inputs, outputs = folder / "digits_inputs.npz", folder / "digits_logits.npz"
    np.savez(inputs, *batches)
    script = Path(__file__).with_name("run_exported.py")
    subprocess.run([sys.executable, script, model, inputs, outputs], check=True)
    with np.load(outputs) as logits:
        return [logits[name].argmax(-1) for name in logits]


def save_picture(path, batches, predictions, labels, columns=10):
    figure = Figure(figsize=(1.2 * columns, 1.45 * len(batches)), layout="constrained")
    figure.suptitle("One export, sizes never seen in training. Mistakes are shown first, in red.")
    rows = figure.subplots(len(batches), columns, subplot_kw={"xticks": [], "yticks": []})
    for row, images, predicted in zip(rows, batches, predictions, strict=True):
        correct = predicted == labels
        shown = [*np.flatnonzero(~correct)[:2], *np.flatnonzero(correct)]
        row[0].set_ylabel(f"{images.shape[1]} × {images.shape[2]}\n{correct.mean():.1%}")
        for axes, i in zip(row, shown[:columns], strict=True):
            axes.imshow(images[i, ..., 0], cmap="gray_r", interpolation="nearest")
            title = f"{predicted[i]}" if correct[i] else f"{predicted[i]}, not {labels[i]}"
            axes.set_title(title, color="black" if correct[i] else "red")
    figure.savefig(path, dpi=100)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    print(f"Training on {len(train_labels)} digits, at a random resolution each step")
    params = train(jnp.asarray(train_images), jnp.asarray(train_labels))

    def logits(images):
        return classify(params, images)

    export = shape_poly.export_program(logits, "b, h, w, 1", platforms=("cpu", "cuda", "tpu"))
    program, model = export(test_images), out / "digits.safetensors"
    program.save(model)
    print(f"Saved {model}:\n{program}")

    print(f"Classifying {len(test_labels)} held-out digits in a fresh process that loads the file")
    # Resize by another method than in training, so that the model cannot rely on its artefacts.
    batches = [
        np.asarray(jax.image.resize(test_images, (len(test_images), *size, 1), "cubic"))
        for size in UNSEEN_SIZES
    ]
    predictions = classify_in_fresh_process(model, batches, out)
    accuracies = [np.mean(predicted == test_labels) for predicted in predictions]
    for (height, width), accuracy in zip(UNSEEN_SIZES, accuracies, strict=True):
        print(f"  {height:3} × {width:<3}  accuracy {accuracy:.1%}")

    save_picture(out / "digits.png", batches, predictions, test_labels)
    print(f"Saved {out / 'digits.png'}")
    if min(accuracies) < REQUIRED_ACCURACY:
        sys.exit(f"Accuracy is below {REQUIRED_ACCURACY:.0%} at some size.")


if __name__ == "__main__":
    app.run(main)
