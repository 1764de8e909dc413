"""Sampling, truncation and log-probabilities."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.workload import Contest, InTorch, Jitted, Plain, Workload

VOCABULARY = 50304
TOP_P = 0.9
# `jax.random.categorical` makes noise for every draw and class: past this it needs gigabytes.
MOST_NOISE = 2**25


def random_logits(batch, classes, spread=1.0):
    return spread * np.random.default_rng(0).standard_normal((batch, classes), np.float32)


def same_distribution(logits, distinct=False):
    """Return a check that two sets of draws have the same mean logit, to 5 standard errors."""

    def check(ours, theirs):
        drawn = [np.asarray(indices).reshape(len(logits), -1) for indices in (ours, theirs)]
        assert drawn[0].shape == drawn[1].shape
        if distinct:
            assert all(np.diff(np.sort(indices)).all() for indices in drawn)
        a, b = (np.take_along_axis(logits, indices, -1) for indices in drawn)
        assert abs(a.mean() - b.mean()) <= 5 * np.sqrt((a.var() + b.var()) / a.size)

    return check


def sampling(batch, classes, draws, scale, *, replacement=True, from_logits=False):
    if batch > 1:
        batch *= scale
    else:
        classes, draws = classes * scale, draws * scale
    logits = random_logits(batch, classes)
    rows = logits if from_logits else np.exp(logits)
    key = jax.random.key(0)

    def ours(key, rows, like):
        return jaxdist.multinomial(
            key, rows, like.shape[0], replacement=replacement, from_logits=from_logits
        )

    def choice(key, row):
        p = jax.nn.softmax(row) if from_logits else row
        return jax.random.choice(key, classes, (draws,), replacement, p)

    def categorical(key, logits):
        return jax.random.categorical(key, logits, shape=(draws, batch), replace=replacement).T

    def pytorch(count, tensor):
        import torch

        given = tensor(rows)

        def run():
            weights = given.softmax(-1) if from_logits else given
            return torch.multinomial(weights, count, replacement)[:, :draws]

        return Plain(run)

    peers = {
        "choice": lambda: Jitted(
            lambda key, rows: jax.vmap(choice)(jax.random.split(key, batch), rows), [key, rows]
        ),
        "PyTorch": InTorch(functools.partial(pytorch, draws)),
    }
    if draws == 1:  # for one draw PyTorch makes noise for every class; for two, a cumulative sum
        peers["PyTorch asked for 2"] = InTorch(functools.partial(pytorch, 2))
    if logits.size * (draws if replacement else 1) <= MOST_NOISE:
        peers["categorical"] = lambda: Jitted(categorical, [key, logits])
    return Contest(
        Jitted(ours, [key, rows, np.empty((draws, 0), np.float32)]),
        peers,
        same_distribution(logits, distinct=not replacement),
        export_specs=[None, "b, k", "n, _"],
        bandwidth_bound=classes >= 1000 * draws and replacement,
    )


def nucleus_sampling(batch, classes, scale):
    logits = random_logits(batch * scale, classes, spread=3.0)
    key = jax.random.key(0)

    def ours(key, logits):
        return jaxdist.Categorical(logits=logits).truncate(top_p=TOP_P).sample(key)

    def sort_in_jax(key, row):
        probs = jax.nn.softmax(row)
        descending = -jnp.sort(-probs, stable=False)
        cut = descending[(descending.cumsum() < TOP_P).sum()]
        return jax.random.choice(key, classes, p=jnp.where(probs >= cut, probs, 0))

    def pytorch(tensor):
        import torch

        given = tensor(logits)

        def run():
            probs, order = given.softmax(-1).sort(descending=True)
            probs.masked_fill_(probs.cumsum(-1) - probs >= TOP_P, 0)
            return order.gather(-1, torch.multinomial(probs, 2, True)[:, :1])

        return Plain(run)

    def batched(key, logits):
        return jax.vmap(sort_in_jax)(jax.random.split(key, len(logits)), logits)

    peers = {"JAX sort": lambda: Jitted(batched, [key, logits]), "PyTorch": InTorch(pytorch)}
    return Contest(Jitted(ours, [key, logits]), peers, same_distribution(logits))


def per_request_decoding(batch, classes, scale):
    """Each row has its own settings, and one in eight is greedy."""
    batch, rng = batch * scale, np.random.default_rng(1)
    logits = random_logits(batch, classes, spread=3.0)
    temperature = np.float32(rng.uniform(0.5, 1.2, batch) * (np.arange(batch) % 8 > 0))
    top_k = rng.choice(np.int32([20, 50, 1000, classes]), batch)
    top_p, min_p = (rng.choice(np.float32(x), batch) for x in ([0.8, 0.95, 1], [0, 0, 0.05]))
    args = [jax.random.key(0), logits, temperature, top_k, top_p, min_p]

    def pytorch(tensor):
        import torch

        z, t, k, p, m = (tensor(x.reshape(batch, -1)) for x in args[1:])
        ranks = tensor(np.arange(classes))

        def run():
            ordered, order = (z / t.clamp(min=1e-6)).sort(descending=True)
            probs = ordered.masked_fill_(ranks >= k, -torch.inf).softmax(-1)
            probs.masked_fill_((probs.cumsum(-1) - probs >= p) | (probs < m * probs[:, :1]), 0)
            return order.gather(-1, torch.multinomial(probs, 2, True)[:, :1])

        return Plain(run)

    peers = {"JAX sort": lambda: Jitted(decode_by_sorting, args), "PyTorch": InTorch(pytorch)}
    return Contest(Jitted(decode, args), peers, same_distribution(logits))


def decode(key, logits, temperature, top_k, top_p, min_p):
    tempered = jaxdist.Categorical(logits=logits).temper(temperature)
    return tempered.truncate(top_k=top_k, top_p=top_p, min_p=min_p).sample(key)


def decode_by_sorting(key, logits, *settings):
    def one_row(key, row, temperature, top_k, top_p, min_p):
        row = row / jnp.maximum(temperature, 1e-6)
        ordered = -jnp.sort(-row, stable=False)
        probs = jax.nn.softmax(jnp.where(jnp.arange(len(row)) < top_k, ordered, -jnp.inf))
        kept = (probs.cumsum() - probs < top_p) & (probs >= min_p * probs[0]) & (probs > 0)
        weights = jnp.where(row >= ordered[kept.sum() - 1], jnp.exp(row - ordered[0]), 0)
        return jax.random.choice(key, len(row), p=weights)

    return jax.vmap(one_row)(jax.random.split(key, len(logits)), logits, *settings)


def systematic_in_jax(key, weights):
    places = (jnp.arange(len(weights)) + jax.random.uniform(key)) / len(weights)
    return jnp.searchsorted(weights.cumsum(), places * weights.sum()).clip(max=len(weights) - 1)


def resample(key, weights):
    return jaxdist.multinomial(key, weights, weights.shape[-1], scheme="systematic")


def resampling(size, scale):
    logits = random_logits(1, size * scale)
    args = [jax.random.key(0), np.exp(logits[0])]
    peers = {"searchsorted": lambda: Jitted(systematic_in_jax, args)}
    return Contest(Jitted(resample, args), peers, same_distribution(logits))


def log_prob(labels_shape, batch, classes, scale, *, gradient):
    logits = np.tile(random_logits(batch, classes), (scale, 1))
    labels = np.random.default_rng(1).integers(classes, size=(*labels_shape, len(logits)))
    labels = labels.astype(np.int32)

    def jitted(fn):
        with_gradient = jax.value_and_grad(lambda logits, labels: fn(logits, labels).mean())
        return Jitted(with_gradient if gradient else fn, [logits, labels])

    def optax_():
        import optax

        loss = optax.softmax_cross_entropy_with_integer_labels
        for _ in labels_shape:
            loss = jax.vmap(loss, (None, 0))
        return jitted(lambda logits, labels: -loss(logits, labels))

    def distrax_():
        import distrax

        return jitted(lambda logits, labels: distrax.Categorical(logits=logits).log_prob(labels))

    def numpyro_():
        from numpyro.distributions import CategoricalLogits

        return jitted(lambda logits, labels: CategoricalLogits(logits).log_prob(labels))

    def pytorch(tensor):
        import torch

        given = tensor(logits).requires_grad_(gradient)
        index = tensor(labels.T.copy()).long()

        def run():
            if labels_shape:
                values = given.log_softmax(-1).gather(-1, index).T
            else:
                values = -torch.nn.functional.cross_entropy(given, index, reduction="none")
            if not gradient:
                return values
            mean = values.mean()
            return mean, *torch.autograd.grad(mean, given)

        return Plain(run)

    return Contest(
        jitted(lambda logits, labels: jaxdist.Categorical(logits=logits).log_prob(labels)),
        {"optax": optax_, "distrax": distrax_, "numpyro": numpyro_, "PyTorch": InTorch(pytorch)},
        bandwidth_bound=not labels_shape,
    )


def sampling_row(group, sizes, target, **options):
    label = "{} × {}, {} drawn".format(*sizes)
    build = functools.partial(sampling, *sizes, **options)
    targets = {"fastest": target}
    if sizes[-1] == 1:
        targets["categorical|choice|PyTorch"] = target
    return Workload(group, label, build, targets)


def random_sampling_rows(count):
    """Yield ordinary workloads that nobody tuned for: sizes are log-uniform, and seeded."""
    rng = np.random.default_rng(0)

    def size(least, most):
        return round(np.exp(rng.uniform(np.log(least), np.log(most))))

    for _ in range(count):
        classes = size(10, 200_000)
        batch = size(1, min(4096, 4_000_000 // classes))
        draws = 1 if rng.random() < 0.3 else size(2, min(256, classes // 2))
        replacement, from_logits = bool(rng.random() < 0.7), bool(rng.random() < 0.5)
        label = f"{batch} × {classes} {'logits' if from_logits else 'weights'}, {draws} drawn"
        build = functools.partial(
            sampling, batch, classes, draws, replacement=replacement, from_logits=from_logits
        )
        label += " without replacement" * (not replacement)
        yield Workload("multinomial, random sizes", label, build, {}, False, summarized=True)


def log_prob_row(label, sizes, gradient, **targets):
    build = functools.partial(log_prob, *sizes, gradient=gradient)
    return Workload("log_prob", label, build, {"fastest": 1, **targets}, memory_peers=["optax"])


WORKLOADS = [
    sampling_row("multinomial", (64, VOCABULARY, 1), 10),
    sampling_row("multinomial", (1, 2**20, 256), 3),
    sampling_row("multinomial", (1, 10**5, 10**5), 1),
    sampling_row("multinomial", (256, 1024, 64), 1),
    sampling_row("multinomial", (4096, 16, 1), 1),
    sampling_row("multinomial from logits", (64, VOCABULARY, 1), 5, from_logits=True),
    *(
        sampling_row("multinomial without replacement", sizes, 1.5, replacement=False)
        for sizes in [(64, VOCABULARY, 8), (1, 2**20, 256), (256, 1024, 64)]
    ),
    *random_sampling_rows(20),
    Workload("systematic resampling", "100000 particles", functools.partial(resampling, 10**5), {}),
    *(
        Workload(
            "truncate, then sample",
            f"{batch} × {classes}, {label}",
            functools.partial(build, batch, classes),
            {"fastest": 5, "PyTorch": 50},
            memory_peers=["JAX sort"],
        )
        for batch, classes, label, build in [
            (64, VOCABULARY, "top_p 0.9", nucleus_sampling),
            (8, 2**18, "top_p 0.9", nucleus_sampling),
            (64, VOCABULARY, "per-row settings", per_request_decoding),
        ]
    ),
    log_prob_row("512 × 50304, value", ((), 512, VOCABULARY), False),
    log_prob_row("512 × 50304, gradient", ((), 512, VOCABULARY), True),
    log_prob_row("1000 labels × 64 × 1000, value", ((1000,), 64, 1000), False, distrax=100),
    log_prob_row("1000 labels × 64 × 1000, gradient", ((1000,), 64, 1000), True, distrax=100),
]
