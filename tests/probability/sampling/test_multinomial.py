import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxdist import multinomial
from tests.devices import make_mesh
from tests.lowerings import exported_for, jit_on_cpu
from tests.probability.sampling.support import SIGNIFICANCE, key, p_value

pytestmark = pytest.mark.sampled(2)

DTYPES = [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64]


def pair_probs(probs):
    """Return the probability of each ordered pair without replacement, flattened."""
    probs = np.asarray(probs, np.float64) / np.sum(probs)
    others = np.array([np.delete(probs, i).sum() for i in range(len(probs))])
    return (np.outer(probs / others, probs) * (1 - np.eye(len(probs)))).ravel()


def spread_out(weights, size, filler=0):
    """Return a longer row that holds `weights` from end to end, and where they are."""
    places = np.linspace(0, size - 1, len(weights)).astype(int)
    row = np.full(size, filler, weights.dtype)
    row[places] = weights
    return row, places


def rank_in(places, drawn):
    assert np.isin(drawn, places).all()
    return np.searchsorted(places, drawn)


def at_every_scale(dtype, lowering):
    """Return exact multiples of 1, 2, 3, 5, 7: subnormal, near 1, and with a sum that overflows."""
    info = jnp.finfo(dtype)
    units = [float(info.smallest_subnormal), float(info.tiny) / 4, 1.0, 2.0 ** (info.maxexp - 3)]
    if (dtype, lowering) == (jnp.float64, "tpu"):  # which has no subnormal float64
        units[:2] = [float(info.tiny)]
    return [(RATIOS * unit).astype(dtype) for unit in units]


RATIOS = np.array([3.0, 1, 7, 2, 5])
# Classes and draws per row that lead to each algorithm.
WITH_REPLACEMENT = {
    "choice": (13, 50),
    "search": (150, 50),
    "one fold": (1001, 50),
    "two folds": (4099, 50),
}
WITHOUT_REPLACEMENT = {"sort": (5, 3), "rounds": (11, 2)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("algorithm", ["choice", "search", "two folds"])
def test_single_draws_follow_the_weights_at_every_scale(algorithm, dtype, lowering):
    size, draws = WITH_REPLACEMENT[algorithm]
    with jax.enable_x64(dtype == jnp.float64):
        for seed, weights in enumerate(at_every_scale(dtype, lowering)):
            row, places = spread_out(weights, size)
            drawn = multinomial(key(seed), np.tile(row, (400, 1)), draws)
            assert p_value(rank_in(places, drawn), RATIOS) > SIGNIFICANCE


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("algorithm", WITHOUT_REPLACEMENT)
def test_ordered_pairs_follow_the_weights_at_every_scale(algorithm, dtype, lowering):
    size, draws = WITHOUT_REPLACEMENT[algorithm]
    with jax.enable_x64(dtype == jnp.float64):
        for seed, weights in enumerate(at_every_scale(dtype, lowering)):
            row, places = spread_out(weights, size)
            drawn = multinomial(key(seed), np.tile(row, (4000, 1)), draws, replacement=False)
            first, second = rank_in(places, drawn).T[:2]
            assert p_value(5 * first + second, pair_probs(RATIOS)) > SIGNIFICANCE


def test_the_chi_square_tests_reject_a_slightly_biased_sampler():
    biased = (RATIOS * [1, 1, 1.1, 1, 1]).astype(np.float32)
    drawn = multinomial(key(), np.tile(spread_out(biased, 13)[0], (400, 1)), 50)
    assert p_value(rank_in(spread_out(biased, 13)[1], drawn), RATIOS) < SIGNIFICANCE
    # Right as sets, but one pair in six is put in order.
    drawn = np.array(
        multinomial(key(), np.tile(np.float32(RATIOS), (4000, 1)), 3, replacement=False)
    )[:, :2]
    drawn[::6].sort(axis=1)
    assert p_value(5 * drawn[:, 0] + drawn[:, 1], pair_probs(RATIOS)) < SIGNIFICANCE


@pytest.mark.parametrize("algorithm", WITH_REPLACEMENT)
def test_every_class_of_a_full_row_of_logits_gets_its_share(algorithm):
    size, draws = WITH_REPLACEMENT[algorithm]
    logits = np.random.default_rng(0).uniform(999, 1000, size).astype(np.float32)
    drawn = multinomial(key(), np.tile(logits, (1000, 1)), draws, from_logits=True)
    assert p_value(drawn, np.exp(logits.astype(np.float64) - 1000)) > SIGNIFICANCE


def test_a_long_row_is_rescaled_if_its_logits_need_it():
    size, draws = WITH_REPLACEMENT["two folds"]
    for seed, offset in enumerate([-110, -88, -45, 0, 63, 86]):
        row, places = spread_out(np.log(RATIOS, dtype=np.float32) + offset, size, -np.inf)
        drawn = multinomial(key(seed), np.tile(row, (1000, 1)), draws, from_logits=True)
        assert p_value(rank_in(places, drawn), RATIOS) > SIGNIFICANCE


def test_repeats_are_skipped_among_classes_of_one_group():
    weights = np.zeros((4000, 160), np.float32)  # more groups than tries
    places = np.array([3, 13, 153, 4, 159])
    weights[:, places] = RATIOS
    drawn = np.asarray(multinomial(key(), weights, 2, replacement=False))
    first, second = (drawn[..., None] == places).argmax(-1).T
    assert np.isin(drawn, places).all()
    assert p_value(5 * first + second, pair_probs(RATIOS)) > SIGNIFICANCE


def test_weights_across_the_range_of_float32_are_all_found():
    weights = np.zeros(1000, np.float32)
    weights[:276] = 2.0 ** (127 - np.arange(276))
    drawn = np.asarray(multinomial(key(), weights, 276, replacement=False))
    np.testing.assert_array_equal(np.sort(drawn), np.arange(276))
    assert np.abs(drawn - np.arange(276)).max() < 20


@pytest.mark.parametrize(("size", "draws"), [(5, 4), (320, 150)])
def test_classes_far_below_the_others_are_drawn_last_and_fairly(size, draws):
    """With 150 steep steps the rounds run out, and the sort takes over."""
    steps = draws - 2
    logits = np.full(size, -np.inf, np.float32)
    logits[:steps] = -1000 * np.arange(steps)
    logits[-3:] = -1e9
    drawn = multinomial(
        key(), np.tile(logits, (200, 1)), draws, replacement=False, from_logits=True
    )
    np.testing.assert_array_equal(drawn[:, :steps], np.tile(np.arange(steps), (200, 1)))
    first, second = np.asarray(drawn)[:, steps:].T - (size - 3)
    assert p_value(3 * first + second, pair_probs([1, 1, 1])) > SIGNIFICANCE


def test_a_row_that_runs_out_during_the_sort_marks_only_itself():
    logits = np.tile(np.float32(-1000) * np.arange(320, dtype=np.float32), (3, 1))
    logits[1, 149:], logits[2] = -np.inf, 0
    drawn = jax.jit(lambda x: multinomial(key(), x, 150, replacement=False, from_logits=True))(
        logits
    )
    np.testing.assert_array_equal(drawn[:2], [np.arange(150), np.full(150, -1)])
    assert len(set(drawn[2].tolist()) - {-1}) == 150


@pytest.mark.parametrize(("size", "tail"), [(10**5, 4e-10), (10**6, 1e-8)])
@pytest.mark.usefixtures("optimized")
def test_a_long_tail_behind_a_dominant_class_keeps_its_mass(size, tail):
    weights = np.full(size, tail, np.float32)
    weights[0] = 1
    drawn = np.asarray(multinomial(key(), weights, 10**6))
    assert (
        p_value((drawn > 0) * 1 + (drawn > size // 2), [2, size * tail, size * tail]) > SIGNIFICANCE
    )


@pytest.mark.usefixtures("optimized")
def test_more_classes_than_a_float32_uniform_can_reach():
    weights = np.ones(2**25, np.float32)
    assert p_value(multinomial(key(), weights, 4000) % 4, np.ones(4)) > SIGNIFICANCE
    weights[: 2**23], weights[2**24 :] = 2, 0
    assert p_value(multinomial(key(), weights, 4000) >> 23, [2, 1]) > SIGNIFICANCE


@pytest.mark.usefixtures("optimized")
def test_more_distinct_draws_than_int16_counts():
    drawn = np.asarray(multinomial(key(), np.ones(2**20, np.float32), 40_000, replacement=False))
    assert len(np.unique(drawn)) == 40_000
    assert p_value(drawn >> 16, np.ones(16)) > SIGNIFICANCE


def test_equal_bfloat16_logits_are_drawn_evenly():
    drawn = multinomial(key(), jnp.zeros(1000, jnp.bfloat16), 20_000, from_logits=True)
    assert p_value(drawn, np.ones(1000)) > SIGNIFICANCE


@pytest.mark.parametrize(("draws", "replacement"), [(20_000, True), (300, True), (30, False)])
@given(seed=st.integers(0, 2**31), density=st.floats(0.001, 0.5), spread=st.floats(0, 10))
@pytest.mark.usefixtures("optimized")
def test_a_zero_weight_is_never_drawn(draws, replacement, seed, density, spread):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, spread, 70_001) * (rng.random(70_001) < density)
    drawn = np.asarray(multinomial(key(seed), weights, draws, replacement=replacement))
    assert (drawn >= 0).all()
    assert (weights[drawn] > 0).all()
    assert replacement or len(set(drawn)) == draws


@pytest.mark.parametrize(
    ("weights", "draws", "shape"),
    [([0.9, 0.2], 1, (1,)), ([0.9, 0.2], 2, (2,)), ([[0.9, 0.2]] * 2, 6, (2, 6))],
)
def test_shapes(weights, draws, shape):
    drawn = multinomial(key(), weights, draws)
    assert (drawn.shape, drawn.dtype) == (shape, np.int32)


def test_too_few_positive_weights():
    with pytest.raises(ValueError, match="fewer classes"):
        multinomial(key(), [1, 0, 0], 2, replacement=False)
    traced = jax.jit(lambda weights: multinomial(key(), weights, 2, replacement=False))
    assert traced(np.array([1, 0, 0])).tolist() == [-1, -1]


@pytest.mark.parametrize("bad", [-1e-45, -1, np.nan, np.inf])
def test_one_bad_weight_in_a_long_row_is_noticed(bad):
    weights = np.ones((400, 4099), np.float32)
    weights[7, -1] = bad
    for draws in (0, 50):
        with pytest.raises(ValueError, match=r"multinomial: `weights\[7\]`"):
            multinomial(key(), weights, draws)


def test_negative_zero_and_booleans_are_weights():
    assert multinomial(key(), [-0.0, 2.0], 2).tolist() == [1, 1]
    assert multinomial(key(), [True, False], 2).tolist() == [0, 0]


@pytest.mark.parametrize("replacement", [True, False])
def test_rows_are_drawn_as_if_alone_with_either_kind_of_key(replacement):
    weights = np.random.default_rng(0).lognormal(0, [[1], [8], [3]], (3, 100))

    def draw(key, weights):
        return multinomial(key, weights, 20, replacement=replacement)

    keys = jax.random.split(key(5), 3)
    together = draw(key(5), weights)
    np.testing.assert_array_equal(together, jax.vmap(draw)(keys, weights))
    np.testing.assert_array_equal(
        together, list(itertools.starmap(draw, zip(keys, weights, strict=True)))
    )
    np.testing.assert_array_equal(together, draw(jax.random.PRNGKey(5), weights))


@pytest.mark.parametrize("generator", ["rbg", "philox2x32"])  # keys of four words, and of one
def test_keys_of_other_generators_give_independent_rows(generator):
    keys = (jax.random.key(seed, impl=generator) for seed in (0, 1))
    first, second = (np.asarray(multinomial(key, np.ones((500, 3)))) for key in keys)
    assert p_value(3 * first + second, np.ones(9)) > SIGNIFICANCE


@pytest.mark.parametrize(("replacement", "sharded"), [(True, "rows"), (False, "keys")])
def test_long_rows_under_shard_map(replacement, sharded):
    """The state of each loop has to vary over the devices whether the key or the rows do."""
    keys, rows = jax.random.split(key(), 8), np.eye(8, 4099, dtype=np.float32) + np.eye(8, 4099, 8)
    specs = [PartitionSpec("batch" if name == sharded else None) for name in ("keys", "rows")]
    draw = jax.shard_map(
        lambda keys, rows: multinomial(keys[0], rows[:1], 2, replacement=replacement),
        mesh=make_mesh((8,), ("batch",), axis_types=(AxisType.Auto,)),
        in_specs=tuple(specs),
        out_specs=PartitionSpec("batch"),
    )
    expected = np.arange(8) * (sharded == "rows")
    np.testing.assert_array_equal(np.asarray(jax.jit(draw)(keys, rows)).T % 8, [expected] * 2)


@pytest.mark.parametrize("replacement", [True, False])
def test_long_rows_of_a_sharded_batch_are_not_gathered(replacement):
    sharding = NamedSharding(make_mesh((8,), ("batch",)), PartitionSpec("batch"))
    draw = jax.jit(lambda rows: multinomial(key(), rows, 300, replacement=replacement))
    compiled = draw.lower(jax.ShapeDtypeStruct((8, 4099), np.float32, sharding=sharding)).compile()
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


@pytest.mark.once
@pytest.mark.parametrize("replacement", [True, False])
def test_memory_is_linear_in_draws_plus_classes(replacement):
    draw = jax.jit(lambda weights: multinomial(key(), weights, 10**4, replacement=replacement))
    memory = draw.lower(np.ones(10**4, np.float32)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10**6


@pytest.mark.once
def test_a_few_distinct_draws_need_no_copy_of_the_rows():
    draw = jax.jit(lambda weights: multinomial(key(), weights, 8, replacement=False))
    rows = jax.ShapeDtypeStruct((8, 50257), np.float32)
    assert draw.lower(rows).compile().memory_analysis().temp_size_in_bytes < 2 * rows.size


def test_an_export_takes_the_algorithm_that_suits_each_size():
    def draw(weights, like):
        return multinomial(key(), weights, like.shape[0])

    specs = jax.export.symbolic_args_specs((np.ones(1, np.float32),) * 2, ("k", "n"))
    exported = jax.export.export(jax.jit(draw))(*specs)
    for size, draws in map(WITH_REPLACEMENT.get, ["one fold", "two folds"]):
        row, places = spread_out(RATIOS.astype(np.float32), size)
        assert (
            p_value(rank_in(places, exported.call(row, np.ones(draws, np.float32))), RATIOS)
            > SIGNIFICANCE
        )


def test_a_number_of_rows_known_only_at_run_time():
    table = np.eye(4, 5, dtype=np.float32)

    def draw(rows):
        return multinomial(key(), jnp.asarray(table)[rows], 2)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    exported = jax.export.export(jax.jit(draw))(spec)
    for wanted in ([3, 3], [2, 0, 2, 1]):
        rows = np.unique(wanted).astype(np.int32)
        for run in (draw, exported.call):
            np.testing.assert_array_equal(run(rows), np.stack([rows, rows], axis=1))


@pytest.mark.parametrize("offset", [0, -1e9])
def test_distinct_draws_from_a_long_row_follow_the_weights(offset):
    """An accelerator shortlists blocks of 64. Three of these classes share one."""
    places, ratios = np.array([0, 64, 65, 127, 600]), RATIOS if offset == 0 else np.ones(5)
    logits = np.full((3000, 601), -np.inf, np.float32)
    logits[:, places] = np.log(ratios) + offset
    drawn = multinomial(key(), logits, 2, replacement=False, from_logits=True)
    first, second = rank_in(places, drawn).T
    assert p_value(5 * first + second, pair_probs(ratios)) > SIGNIFICANCE


@pytest.mark.parametrize("bad", [-1e-45, np.nan, np.inf, 0])
def test_a_bad_or_short_row_marks_only_itself_in_distinct_draws(bad):
    weights = np.zeros((2, 601), np.float32)
    weights[:, [5, 600]] = 1
    weights[0, 300 if bad else 5] = bad
    drawn = traced_pairs(weights)
    assert np.sort(drawn).tolist() == [[-1, -1], [5, 600]]


@jax.jit
def traced_pairs(weights):
    return multinomial(key(), weights, 2, replacement=False)


@pytest.mark.once
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("size", "draws"), [(4099, 3), (2000, 700)], ids=["folded", "searched"])
def test_a_key_gives_the_same_draws_with_replacement_on_every_platform(platform, size, draws):
    def draw(logits):
        return multinomial(key(), logits, draws, from_logits=True)

    logits = np.random.default_rng(0).normal(0, 3, (4, size)).astype(np.float32)
    elsewhere = jit_on_cpu(exported_for(platform, draw, logits))(logits)
    assert np.mean(elsewhere != draw(logits)) < 1e-3  # rounding can move a draw at a boundary


@pytest.mark.parametrize("replacement", [True, False])
def test_checkify_finds_no_index_out_of_bounds(replacement):
    def draw(weights):
        return multinomial(key(), weights, 8, replacement=replacement)

    error, drawn = checkify.checkify(draw, checkify.index_checks)(jnp.ones(40))
    assert error.get() is None
    assert (drawn >= 0).all()


def test_one_key_for_two_draws_from_one_row_is_noticed():
    with jax.debug_key_reuse(True):
        used = key()
        multinomial(used, [1.0, 2.0])
        with pytest.raises(jax.errors.KeyReuseError):
            multinomial(used, [1.0, 2.0])


def test_distinct_draws_from_sharded_weights_inside_shard_map():
    mesh, batch = make_mesh((8,), ("batch",)), PartitionSpec("batch")
    weights = np.float32(np.arange(40) // 3 == np.arange(8)[:, None])
    draw = jax.shard_map(
        lambda rows: multinomial(key(), rows, 3, replacement=False),
        mesh=mesh,
        in_specs=batch,
        out_specs=batch,
    )
    with jax.set_mesh(mesh):
        drawn = jax.jit(draw)(jax.device_put(weights, batch))
    np.testing.assert_array_equal(np.sort(np.asarray(drawn)), np.arange(24).reshape(8, 3))


def test_a_negative_weight_on_an_explicit_mesh_gets_our_error():
    weights = np.ones((8, 3), np.float32)
    weights[5, 1] = -1
    with jax.set_mesh(make_mesh((8,), ("batch",), (AxisType.Explicit,))):
        sharded = jax.device_put(weights, PartitionSpec("batch"))
        with pytest.raises(ValueError, match=r"multinomial: `weights\[5\]`"):
            multinomial(key(), sharded)
