import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from jaxdist import Categorical, linear_cross_entropy, multinomial, multinomial_log_prob
from tests.op_table.row import KEY, Arg, Op, SizesOnly, uniform


def classes(rng, shape):
    return (
        np.arange(shape[0], dtype=np.int32) % 2
    )  # at size 1, the batch and the classes are both 1


def all_but_every_third(rng, shape):
    return np.arange(shape[0]) % 3 != 2


def rankings(rng, shape):
    return rng.random(shape).argsort(-1).astype(np.int32)


def labels_or_ignored(rng, shape):
    return np.where(all_but_every_third(rng, shape), classes(rng, shape), -100).astype(np.int32)


def put(value, where=0, position=0):
    """Return a function that writes into row 1 of an argument."""

    def write(*args):
        args[position][1, ...][where] = value

    return write


def key():
    return jax.random.key(0)


def coin():
    return Categorical(probs=np.ones((3, 2)))


def side_by_side(*results):
    """Join results, batch first, so that several cheap methods share one row of the table."""
    columns = [x if x.ndim == 2 else x[:, None] for x in results]
    return jnp.concatenate(columns, axis=1)


def lookups(distribution, value, where):
    log_prob = distribution.log_prob(value, where=where)
    return side_by_side(log_prob, distribution.prob(value), distribution.cdf(value))


def summaries(distribution):
    methods = distribution.entropy, distribution.mean, distribution.variance
    return side_by_side(distribution.probs, *(method() for method in methods))


def divergences(logits, probs, where):
    p, q = Categorical(logits=logits), Categorical(probs=probs)
    return side_by_side(p.kl_divergence(q, where=where), q.cross_entropy(p, where=where))


def order_statistics(probs, q):
    distribution = Categorical(probs=probs)
    return side_by_side(distribution.quantile(q), distribution.mode())


def per_request(logits, temperature, top_k, top_p, min_p):
    tempered = Categorical(logits=logits).temper(temperature)
    return tempered.truncate(top_k=top_k, top_p=top_p, min_p=min_p, keep_ties=False).probs


def loss(hidden, kernel, labels, bias):
    options = {"ignore_index": -100, "label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0}
    both = linear_cross_entropy(hidden, kernel, labels, bias=bias, return_entropy=True, **options)
    return side_by_side(*both).astype(
        jnp.asarray(hidden).dtype
    )  # the promises expect the dtype of the input


def mask_a_class_and_a_row(hidden, kernel, labels, bias):
    kernel[:, -1], bias[-1], hidden[labels == -100] = np.nan, -np.inf, np.nan


def small_loss(hidden=(2, 3), kernel=(3, 4), labels=(0, 1), **options):
    return linear_cross_entropy(np.ones(hidden), np.ones(kernel), labels, **options)


def mask_both(logits, probs, _):
    logits[:, -1], probs[:, -1] = -np.inf, 0


WEIGHTS = Arg("b, k", uniform(0.1, 2))
LOGITS = Arg("b, k")
FRACTION = Arg("b", uniform(0.3, 0.9), differentiable=False)
DRAWS = SizesOnly("n")
BAD_WEIGHTS = [(-1, 0), (np.nan, 0), (np.inf, 0), (0, ...)]
BAD_LOGITS = [(np.nan, 0), (np.inf, 0), (-np.inf, ...)]


def bad(values, position=0):
    return [put(value, where, position) for value, where in values]


ROWS = [
    Op(
        "multinomial",
        lambda key, weights, draws: multinomial(key, weights, draws.shape[0]),
        [KEY, WEIGHTS, DRAWS],
        may_be_empty=("b", "n"),
        bad_values=bad(BAD_WEIGHTS, 1),
        bad_calls=[
            (lambda: multinomial(0, [1.0]), "one PRNG key"),
            (lambda: multinomial(jax.random.split(key()), [1.0]), "vmap"),
            (lambda: multinomial(np.zeros(3, np.uint32), [1.0]), "one PRNG key"),
            (lambda: multinomial(key(), 1.0), "at least one class"),
            (lambda: multinomial(key(), np.ones((2, 0))), "at least one class"),
            (lambda: multinomial(key(), [1j]), "real numbers"),
            (lambda: multinomial(key(), [1.0], -1), "at least 0"),
            (lambda: multinomial(key(), [1.0], 1.5), "integer"),
            (lambda: multinomial(key(), [1.0], replacement="no"), "True or False"),
            (lambda: multinomial(key(), [1.0], 2, replacement=False), "Draw fewer"),
            (lambda: multinomial(key(), [1.0], scheme="systemic"), "Did you mean 'systematic'"),
            (lambda: multinomial(key(), [1], replacement=False, scheme="stratified"), "repeats"),
            (lambda: jax.jit(multinomial)(key(), [1.0], 2), "static_argnames"),
        ],
    ),
    Op(
        "multinomial/distinct",
        lambda key, logits, draws: multinomial(
            key, logits, draws.shape[0], replacement=False, from_logits=True
        ),
        [KEY, Arg("b, k + n"), DRAWS],
        may_be_empty=("b", "n"),
        bad_values=bad([*BAD_LOGITS, (-np.inf, slice(1, None))], 1),
        same_draws_everywhere=False,
    ),
    Op(
        "multinomial/stratified",
        lambda key, weights, draws: multinomial(key, weights, draws.shape[0], scheme="stratified"),
        [KEY, WEIGHTS, DRAWS],
        may_be_empty=("b", "n"),
        bad_values=bad(BAD_WEIGHTS, 1),
    ),
    Op(
        "multinomial_log_prob",
        lambda draws, logits: multinomial_log_prob(
            draws, logits, replacement=False, from_logits=True
        ),
        [Arg("b, n", rankings), Arg("b, k + n")],
        may_be_empty=("b", "n"),
        bad_values=bad(BAD_LOGITS, 1),
        mask=lambda _, logits: logits[:, -1].fill(-np.inf),
        bad_calls=[
            (lambda: multinomial_log_prob(0, [1.0]), "last axis lists the draws"),
            (lambda: multinomial_log_prob([[0]] * 2, [[1.0]] * 3), "broadcast"),
        ],
    ),
    Op(
        "linear_cross_entropy",
        loss,
        [Arg("b, d"), Arg("d, k"), Arg("b", labels_or_ignored), Arg("k")],
        bad_values=bad([(np.nan, 0), (np.inf, 0)]) + bad([(-1, ...), (999, ...)], 2),
        mask=mask_a_class_and_a_row,
        bad_calls=[
            (lambda: small_loss(kernel=(4, 3)), "transpose"),
            (lambda: small_loss(kernel=(3, 0)), "at least one class"),
            (lambda: small_loss(labels=[0]), "one for each row"),
            (lambda: small_loss(labels=[0.0, 1.0]), "integers"),
            (lambda: small_loss(bias=np.zeros(3)), "one for each class"),
            (lambda: small_loss(label_smoothing=1.5), "from 0 to 1"),
            (lambda: small_loss(softcap=0), "None for no cap"),
            (lambda: small_loss(return_entropy="yes"), "True or False"),
            (lambda: small_loss(z_loss=-1), "from 0 up"),
            (lambda: small_loss(z_loss=[0.1, 0.2]), "one number"),
        ],
    ),
    Op(
        "Categorical/log_prob, prob, cdf",
        lambda logits, value, where: lookups(Categorical(logits=logits), value, where),
        [LOGITS, Arg("b", classes), Arg("b", all_but_every_third)],
        bad_values=bad(BAD_LOGITS),
        mask=lambda logits, *_: logits[:, -1].fill(-np.inf),
        bad_calls=[
            (lambda: Categorical(), "neither"),
            (lambda: Categorical(logits=[0.0], probs=[1.0]), "both"),
            (lambda: Categorical(jnp.zeros(3)), "`logits=` or `probs=`"),
            (lambda: Categorical(probs=[1], validate="no"), "True or False"),
            (lambda: coin().log_prob(0, where=[True, False]), r"where.*\(2,\).*\(3,\)"),
            (lambda: Categorical(logits=0.0), "at least one class"),
            (lambda: coin().log_prob([0, 1]), r"log_prob.*\(2,\).*\(3,\)"),
            (lambda: coin().cdf([0, 1]), r"cdf.*\(2,\).*\(3,\)"),
        ],
    ),
    Op(
        "Categorical/probs, entropy, mean, variance",
        lambda probs: summaries(Categorical(probs=probs)),
        [WEIGHTS],
        bad_values=bad(BAD_WEIGHTS),
        mask=lambda probs: probs[:, -1].fill(0),
    ),
    Op(
        "Categorical/kl_divergence, cross_entropy",
        divergences,
        [LOGITS, WEIGHTS, Arg("b", all_but_every_third)],
        bad_values=bad(BAD_LOGITS) + bad(BAD_WEIGHTS, 1),
        mask=mask_both,
        bad_calls=[
            (lambda: coin().entropy(where=[True, False]), r"where.*\(2,\).*\(3,\)"),
            (lambda: coin().kl_divergence([0.5, 0.5]), "Pass `Categorical"),
            (lambda: coin().kl_divergence(Categorical(probs=[1, 1, 1])), "3 classes"),
            (lambda: coin().cross_entropy(Categorical(probs=np.ones((2, 2)))), "broadcast"),
        ],
    ),
    Op(
        "Categorical/quantile, mode",
        order_statistics,
        [WEIGHTS, FRACTION],
        bad_values=bad(BAD_WEIGHTS),
        bad_calls=[(lambda: coin().quantile(1.5), "from 0 to 1")],
    ),
    Op(
        "Categorical/sample_and_log_prob",
        lambda key, probs, draws: (
            Categorical(probs=probs).sample_and_log_prob(key, draws.shape)[1].T
        ),
        [KEY, WEIGHTS, DRAWS],
        may_be_empty=("b", "n"),
        bad_values=bad(BAD_WEIGHTS, 1),
        mask=lambda _, probs, __: probs[:, -1].fill(0),
        bad_calls=[
            (lambda: coin().sample(None), "one PRNG key"),
            (lambda: coin().sample(key(), (2, -1)), "sample_shape"),
        ],
    ),
    Op(
        "Categorical/relaxed_sample",
        lambda key, logits, temperature, draws: (
            Categorical(logits=logits).relaxed_sample(key, temperature, draws.shape).swapaxes(0, 1)
        ),
        [KEY, LOGITS, Arg("b", uniform(0.5, 2)), DRAWS],
        may_be_empty=("b", "n"),
        bad_values=bad(BAD_LOGITS, 1) + bad([(0, ...), (np.nan, ...)], 2),
        mask=lambda _, logits, *__: logits[:, -1].fill(-np.inf),
        bad_calls=[(lambda: coin().relaxed_sample(key(), 0), "above 0")],
    ),
    Op(
        "Categorical/temper, truncate",
        per_request,
        [
            LOGITS,
            Arg("b", uniform(0.5, 2)),
            Arg("b", lambda rng, shape: rng.integers(2, 7, shape, np.int32)),
            FRACTION,
            Arg("b", uniform(0, 0.4), differentiable=False),
        ],
        bad_values=bad(BAD_LOGITS)
        + [put(value, ..., i) for i, value in enumerate([-1, -2, 1.5, np.nan], 1)],
        mask=lambda logits, *_: logits[:, -1].fill(-np.inf),
        bad_calls=[
            (lambda: coin().truncate(top_k=-2), "at least -1"),
            (lambda: coin().truncate(top_k=1.5), "integers"),
            (lambda: coin().temper(-1), "from 0 up"),
            (lambda: coin().truncate(top_p=90), "from 0 to 1"),
            (lambda: coin().truncate(min_p=[0.1, 0.2]), "broadcast"),
        ],
    ),
    Op(
        "prob2logit",
        lambda prob: side_by_side(jaxdist.prob2logit(prob), jaxdist.prob2logit(prob, False)),
        [Arg("b, k", uniform(0.05, 0.95))],
        may_be_empty=("b", "k"),
        mask=lambda prob: prob[:, -1].fill(0),
        bad_calls=[(lambda: jaxdist.prob2logit(0.5, "yes"), "True or False")],
    ),
    Op(
        "logit2prob",
        lambda logit: side_by_side(jaxdist.logit2prob(logit), jaxdist.logit2prob(logit, False)),
        [LOGITS],
        mask=lambda logit: logit[:, -1].fill(-np.inf),
        bad_calls=[(lambda: jaxdist.logit2prob(0.0, False), "at least one class")],
    ),
    Op(
        "sum_right_most",
        lambda x: jaxdist.sum_right_most(x, 2),
        [Arg("b, h, w")],
        may_be_empty=("b",),
        bad_calls=[(lambda: jaxdist.sum_right_most([1.0], 2), "from 0 to 1")],
    ),
]
