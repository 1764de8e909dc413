"""Unchanged functions of libraries for graphs, solvers, geometry, transport and inference."""

import blackjax
import diffrax
import equinox as eqx
import interpax
import jax
import jax.numpy as jnp
import jaxlie
import jraph
import lineax
import numpyro
import numpyro.distributions as dist
import optax
import optimistix
import tinygp
from ott.geometry import pointcloud
from ott.solvers import linear
from ott.tools import k_means, soft_sort

from tests.zoo.entry import Entry

KEY = jax.random.key(0)
SIZES = [{"t": 5, "s": 9}, {"t": 3, "s": 3}, {"t": 17, "s": 2}]
ENTRIES = []


def entry(library, name, *specs):
    def add(fn):
        ENTRIES.append(Entry(library, name, lambda: fn, specs, SIZES))

    return add


def graph(nodes, ends):
    counts = {"n_node": jnp.array([len(nodes)]), "n_edge": jnp.array([len(ends)])}
    senders, receivers = (ends % len(nodes)).T
    return jraph.GraphsTuple(nodes, nodes[senders], receivers, senders, jnp.ones((1, 2)), **counts)


@entry("jraph", "GraphConvolution", "t, 4", "int s, 2")
def _(nodes, ends):
    return jraph.GraphConvolution(jnp.tanh, add_self_edges=True)(graph(nodes, ends)).nodes


@entry("jraph", "GraphNetwork", "t, 4", "int s, 2")
def _(nodes, ends):
    update = jraph.concatenated_args(jnp.tanh)
    return jraph.GraphNetwork(update, update, update)(graph(nodes, ends))[:2]


@entry("jraph", "segment_softmax", "t, 4", "int t")
def _(logits, segments):
    return jraph.segment_softmax(logits, segments % len(logits), len(logits))


@entry("diffrax", "Tsit5 with adaptive steps", "t")
def _(start):
    term, steps = diffrax.ODETerm(lambda t, y, _: y.mean() - y), diffrax.PIDController(1e-5, 1e-5)
    options = {"stepsize_controller": steps, "throw": False}
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, start, **options).ys


@entry("diffrax", "a cubic Hermite path", "t, 3")
def _(points):
    times = jnp.arange(len(points), dtype=float)
    coefficients = diffrax.backward_hermite_coefficients(times, points)
    return diffrax.CubicInterpolation(times, coefficients).evaluate(1.3)


@entry("lineax", "conjugate gradients", "t, s", "t")
def _(x, y):
    operator = lineax.MatrixLinearOperator(
        x @ x.T + jnp.eye(len(x)), lineax.positive_semidefinite_tag
    )
    return lineax.linear_solve(operator, y, lineax.CG(1e-6, 1e-6), throw=False).value


@entry("lineax", "a tridiagonal solve", "t")
def _(x):
    operator = lineax.TridiagonalLinearOperator(3 + x, x[1:], x[:-1])
    return lineax.linear_solve(operator, x, throw=False).value


@entry("Optimistix", "BFGS", "t")
def _(x):
    def loss(y, _):
        return jnp.sum((y - x) ** 2 + y**4)

    return optimistix.minimise(loss, optimistix.BFGS(1e-6, 1e-6), 0 * x, throw=False).value


@entry("Optimistix", "a fixed point", "t")
def _(x):
    solver = optimistix.FixedPointIteration(1e-6, 1e-6)
    return optimistix.fixed_point(lambda y, _: jnp.cos(y) * x, solver, x, throw=False).value


@entry("OTT", "Sinkhorn", "t, 2", "s, 2")
def _(x, y):
    return linear.solve(pointcloud.PointCloud(x, y, epsilon=0.1), threshold=1e-5).matrix


@entry("OTT", "soft sort", "t")
def _(x):
    return soft_sort.sort(x, threshold=1e-5)


@entry("OTT", "k-means", "t, 2")
def _(x):
    return k_means.k_means(x, 2, init="random", n_init=1, rng=KEY).centroids


def regression(x, y):
    slope = numpyro.sample("slope", dist.Normal().expand(x.shape[1:]).to_event(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.StudentT(3.0, x @ slope), obs=y)


@entry("NumPyro", "a regression's log density", "t, 3", "t")
def _(x, y):
    return numpyro.infer.util.log_density(regression, (x, y), {}, {"slope": x[0]})[0]


@entry("NumPyro", "GaussianRandomWalk", "t")
def _(x):
    walk = dist.GaussianRandomWalk(0.5, len(x))
    return walk.log_prob(x), walk.sample(KEY)


@entry("BlackJAX", "a step of NUTS", "t")
def _(x):
    nuts = blackjax.nuts(lambda y: -jnp.sum((y - x) ** 2), 0.3, jnp.ones(len(x)))
    return nuts.step(KEY, nuts.init(x))[0].position


@entry("BlackJAX", "systematic resampling", "t")
def _(x):
    return x[blackjax.smc.resampling.systematic(KEY, x / x.sum(), len(x))]


@entry("tinygp", "a conditioned process", "t", "s")
def _(x, new):
    process = tinygp.GaussianProcess(tinygp.kernels.Matern32(0.5), x, diag=0.1)
    return process.log_probability(jnp.sin(x)), process.predict(jnp.sin(x), new)


@entry("tinygp", "a quasiseparable process", "t")
def _(x):
    kernel = tinygp.kernels.quasisep.Matern32(0.5)
    process = tinygp.GaussianProcess(kernel, jnp.cumsum(x), diag=0.1, assume_sorted=True)
    return process.log_probability(x)


@entry("interpax", "a cubic spline", "t", "s")
def _(y, at):
    return interpax.interp1d(at, jnp.linspace(0, 1, len(y)), y, method="cubic")


@entry("jaxlie", "rigid motions", "t, 6")
def _(twists):
    motions = jaxlie.SE3.exp(twists)
    return (motions @ motions).log()


@entry("Optax", "the Hungarian algorithm", "t, s")
def _(costs):
    return costs[optax.assignment.hungarian_algorithm(costs)].sum()


@entry("Equinox", "`error_if`", "t")
def _(x):
    return eqx.error_if(x, x.sum() < 0, "negative")
