"""The categorical distribution: its arguments are checked here; the maths is beside this file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_flag,
    as_key,
    as_shape,
    as_size,
    broadcast_shape,
    describe,
    require_values,
)
from jaxdist._probability import divergences, summaries
from jaxdist._probability.likelihood import pointwise
from jaxdist._probability.rows.checks import as_rows, require_good_values
from jaxdist._probability.rows.normalized import Rows
from jaxdist._probability.sampling.api import sample
from jaxdist._probability.sampling.relaxation import relaxed_sample
from jaxdist._probability.tempering import temper
from jaxdist._probability.truncation.api import truncate
from shape_poly import Dim

SampleShape = Dim | Sequence[Dim] | None
Init = TypeVar("Init", bound=Callable[..., None])


class Form(NamedTuple):
    """The static fields of a `Categorical`. A pickled tree definition names this class."""

    from_logits: bool
    validate: bool = True
    narrow: str = ""  # the dtype of results, if the array is held in a wider one


def _explain_keywords(init: Init) -> Init:
    @functools.wraps(init)
    def checked(self: Categorical, *args: object, **kwargs: object) -> None:
        if args:
            raise TypeError(
                f"Categorical: got {describe(args[0])} without a keyword. "
                "Pass it as `logits=` or `probs=`."
            )
        init(self, **kwargs)

    return cast(Init, checked)


class Categorical:
    """A batch of distributions over the classes `0, …, K - 1`.

    It is an immutable pytree, so it passes through `jit`, `vmap` and `scan`. A masked class (a
    logit of `-inf` or a probability of 0) leaves values and derivatives finite. Floating results
    have the dtype of the parameter, and classes are `int32`.

    Args:
        logits: Logarithms of weights, of shape `(*batch, K)`.
        probs: Non-negative weights of that shape. Give one of the two; neither need be normalised.
        validate: If false, concrete values are treated like traced ones, here and in the methods:
            a bad value gives NaN or -1, and nothing waits for the device to find out.

    Raises:
        ValueError: If a row has a negative, NaN or infinite weight, or no positive one. When
            traced, every result for such a row is NaN, or -1 for a class, instead. Its gradient
            is then NaN too, unless the result goes unused.

    Examples:
        >>> import jaxdist
        >>> policy = jaxdist.Categorical(probs=[1, 3, 0])
        >>> policy.prob([0, 1, 2]).tolist()
        [0.25, 0.75, 0.0]
    """

    __slots__ = ("_form", "_rows")
    if TYPE_CHECKING:  # `typing.get_type_hints` would look for these types in `jaxdist`
        _form: Form
        _rows: Rows

    @_explain_keywords
    def __init__(
        self,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        if (logits is None) == (probs is None):
            raise ValueError(
                f"Categorical: got {'neither' if logits is None else 'both'} of `logits` and "
                "`probs`. Pass exactly one."
            )
        name, value = ("logits", logits) if probs is None else ("probs", probs)
        rows = as_rows("Categorical", name, value, from_logits=probs is None)
        validate = as_flag("Categorical", "validate", validate)
        if validate:
            require_good_values("Categorical", name, rows)
        self._set(Form(rows.from_logits, validate), rows.entries)

    @property
    def logits(self) -> jax.Array:
        """The logarithms of `probs`."""
        return summaries.log_probs(self._rows)

    @property
    def probs(self) -> jax.Array:
        """The probabilities, of shape `(*batch, K)`. Each row sums to 1."""
        return summaries.probs(self._rows)

    @property
    def batch_shape(self) -> tuple[Dim, ...]:
        """The shape of the parameter without its last axis."""
        return self._rows.entries.shape[:-1]

    @property
    def num_categories(self) -> Dim:
        """The number of classes, `K`."""
        return self._rows.entries.shape[-1]

    @property
    def event_shape(self) -> tuple[()]:
        """The shape of one draw, which is a scalar."""
        return ()

    @property
    def dtype(self) -> np.dtype:
        """The dtype of draws, `int32`. That of probabilities is `probs.dtype`."""
        return np.dtype(np.int32)

    def __getitem__(self, index: Any) -> Categorical:
        """Return the distributions at `index`, which indexes the batch as it would an array.

        Examples:
            >>> import jaxdist
            >>> jaxdist.Categorical(probs=[[1, 3], [1, 1]])[..., 0].probs.tolist()
            [0.25, 0.75]
        """
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(part) if isinstance(part, list) else part for part in parts)
        try:
            entries = jnp.asarray(self._rows.entries)[(*parts, slice(None))]
        except IndexError as error:
            if type(error) is not IndexError:  # JAX's own kinds explain themselves
                raise
            raise IndexError(
                f"Categorical: the index {describe(index)} does not fit the batch shape "
                f"{self.batch_shape}. Index the batch alone, and use `probs` to look up a class."
            ) from error
        return _unflatten(self._form, [entries])

    def __iter__(self) -> Iterator[Categorical]:
        # Python would else index until an `IndexError`, which JAX never raises for an integer.
        if not self.batch_shape:
            raise TypeError("Categorical: there is no batch to iterate over. Use it as it is.")
        return (self[i] for i in range(self.batch_shape[0]))

    def log_prob(self, value: ArrayLike, *, where: ArrayLike | None = None) -> jax.Array:
        """Return the log-probability of the classes in `value`, which broadcasts against the batch.

        A float is truncated towards zero, and NaN gives NaN. Outside the classes the result is
        `-inf`, with a gradient of zero. Memory is linear in values plus classes.

        Args:
            value: Class indices.
            where: A mask that broadcasts against both. Where it is false the result is 0, with a
                gradient of zero, whatever the value or the row holds.

        Examples:
            >>> import jax.numpy as jnp, jaxdist
            >>> labels = jnp.array([0, -100])
            >>> jaxdist.Categorical(probs=[1, 0]).log_prob(labels, where=labels != -100).tolist()
            [0.0, 0.0]
        """
        value = self._per_row("log_prob", "value", value)
        mask = self._mask("log_prob", where, value=value.shape)
        return pointwise.log_prob(self._rows, value, mask)

    def prob(self, value: ArrayLike) -> jax.Array:
        """Return the probability of the classes in `value`, read as in `log_prob`."""
        return pointwise.prob(self._rows, self._per_row("prob", "value", value))

    def cdf(self, value: ArrayLike) -> jax.Array:
        """Return `P(X ≤ value)`, with `value` read as in `log_prob`."""
        return pointwise.cdf(self._rows, self._per_row("cdf", "value", value))

    def quantile(self, q: ArrayLike) -> jax.Array:
        """Return the first unmasked class whose `cdf` reaches `q`, which is from 0 to 1."""
        return pointwise.quantile(self._rows, self._fraction("quantile", "q", q))

    def entropy(self, *, where: ArrayLike | None = None) -> jax.Array:
        """Return `-Σ p log p`, in nats. `where` leaves rows out, as in `log_prob`."""
        return divergences.entropy(self._rows, self._mask("entropy", where))

    def cross_entropy(self, other: Categorical, *, where: ArrayLike | None = None) -> jax.Array:
        """Return `-Σ p log q`, where `q` is `other`.

        The two batch shapes broadcast, and `where` leaves rows out, as in `log_prob`.
        """
        rows = self._comparable("cross_entropy", other)
        mask = self._mask("cross_entropy", where, other=other.batch_shape)
        return divergences.cross_entropy(self._rows, rows, mask)

    def kl_divergence(self, other: Categorical, *, where: ArrayLike | None = None) -> jax.Array:
        """Return `Σ p log(p / q)`: infinite if `other`, `q`, masks a class that this does not.

        The two batch shapes broadcast, and `where` leaves rows out, as in `log_prob`.
        """
        rows = self._comparable("kl_divergence", other)
        mask = self._mask("kl_divergence", where, other=other.batch_shape)
        return divergences.kl_divergence(self._rows, rows, mask)

    def mode(self) -> jax.Array:
        """Return the most likely class, the first if there is a tie."""
        return summaries.mode(self._rows)

    def mean(self) -> jax.Array:
        """Return the mean of the class index."""
        return summaries.mean(self._rows)

    def variance(self) -> jax.Array:
        """Return the variance of the class index."""
        return summaries.variance(self._rows)

    def sample(self, key: jax.Array, sample_shape: SampleShape = ()) -> jax.Array:
        """Return independent draws, of shape `(*sample_shape, *batch_shape)`."""
        return self._sample("sample", key, sample_shape)

    def sample_and_log_prob(
        self, key: jax.Array, sample_shape: SampleShape = ()
    ) -> tuple[jax.Array, jax.Array]:
        """Return what `sample` returns, and its `log_prob`."""
        drawn = self._sample("sample_and_log_prob", key, sample_shape)
        return drawn, pointwise.log_prob(self._rows, drawn)

    def relaxed_sample(
        self,
        key: jax.Array,
        temperature: ArrayLike,
        sample_shape: SampleShape = (),
        *,
        hard: bool = False,
    ) -> jax.Array:
        """Return differentiable draws, `softmax((logits + Gumbel noise) / temperature)`.

        Args:
            key: One PRNG key.
            temperature: Positive, and broadcasts against the batch. Lower is nearer to one-hot.
            sample_shape: The result has shape `(*sample_shape, *batch_shape, K)`.
            hard: If true, the values are one-hot and the gradient is that of the soft draws.
        """
        function = "Categorical.relaxed_sample"
        array = self._setting(
            "relaxed_sample", "temperature", temperature, lambda x: x > 0, "above 0"
        )
        shape = _as_sample_shape(function, sample_shape)
        shape += shape_poly.broadcast_shapes(self.batch_shape, array.shape)
        hard = as_flag(function, "hard", hard)
        return relaxed_sample(as_key(function, key), self._rows, array, shape, hard)

    def temper(self, temperature: ArrayLike) -> Categorical:
        """Return the distribution with its probabilities raised to `1 / temperature`.

        Args:
            temperature: At least 0. It may be traced, and broadcasts against the batch. At 0, all
                the mass is on `mode()`.

        Examples:
            >>> import jaxdist
            >>> jaxdist.Categorical(logits=[0, 2, 2]).temper([0, 1e-6]).probs.tolist()
            [[0.0, 1.0, 0.0], [0.0, 0.5, 0.5]]
        """
        array = self._setting("temper", "temperature", temperature, lambda x: x >= 0, "from 0 up")
        logits, dtype = temper(self._rows, array), self._rows.entries.dtype
        narrow = self._form.narrow if dtype == logits.dtype else dtype.name
        return _unflatten(self._form._replace(from_logits=True, narrow=narrow), [logits])

    def truncate(
        self,
        *,
        top_k: Dim | ArrayLike | None = None,
        top_p: ArrayLike | None = None,
        min_p: ArrayLike | None = None,
        keep_ties: bool = True,
    ) -> Categorical:
        """Return the distribution with its unlikely classes masked.

        The cuts apply in the order below, each to what the one before left, renormalised. The
        most likely class is always kept. Each of the three may be traced, and broadcasts against
        the batch.

        Args:
            top_k: Keep this many of the most likely classes: `K`, 0 and -1 cut nothing.
            top_p: Keep the fewest most likely classes whose probabilities add up to this: from 0
                to 1, which cuts nothing.
            min_p: Keep the classes at least this many times as likely as the most likely one:
                from 0, which cuts nothing, to 1.
            keep_ties: If true, the classes that tie with the last one needed are kept too. If
                false, the lower index wins, so `top_k` keeps exactly that many unmasked classes.

        Examples:
            >>> import jaxdist
            >>> jaxdist.Categorical(probs=[6, 1, 2, 1]).truncate(top_p=0.7).probs.tolist()
            [0.75, 0.0, 0.25, 0.0]
        """
        function = "Categorical.truncate"
        cuts = {} if top_k is None else {"top_k": self._count(top_k)}
        for name, value in [("top_p", top_p), ("min_p", min_p)]:
            if value is not None:
                cuts[name] = self._fraction("truncate", name, value)
        broadcast_shape(function, **{name: cut.shape for name, cut in cuts.items()})
        keep_ties = as_flag(function, "keep_ties", keep_ties)
        return _unflatten(self._form, [truncate(self._rows, cuts, keep_ties)])

    def _count(self, top_k: Any) -> jax.Array:
        function = "Categorical.truncate"
        if isinstance(top_k, int | np.integer) or jax.export.is_symbolic_dim(top_k):
            size = jax.core.min_dim(as_size(function, "top_k", top_k, -1), 2**31 - 1)
            value = size if isinstance(size, int) else shape_poly.dimension_as_value(size)
            return as_array(function, "top_k", value)
        count = self._setting("truncate", "top_k", top_k, _is_top_k, "from -1 up")
        if not jnp.issubdtype(count.dtype, jnp.integer):
            raise TypeError(f"{function}: `top_k` is {describe(top_k)}. Pass integers.")
        return count

    def _per_row(self, method: str, name: str, value: ArrayLike) -> jax.Array:
        array = as_array(f"Categorical.{method}", name, value)
        broadcast_shape(f"Categorical.{method}", **{name: array.shape}, batch=self.batch_shape)
        return array

    def _mask(
        self, method: str, where: ArrayLike | None, **others: tuple[Dim, ...]
    ) -> jax.Array | None:
        if where is None:
            return None
        mask = self._per_row(method, "where", where)
        broadcast_shape(f"Categorical.{method}", **others, where=mask.shape)
        return mask

    def _setting(
        self, method: str, name: str, value: ArrayLike, holds: Callable, wanted: str
    ) -> jax.Array:
        array = self._per_row(method, name, value)
        if self._form.validate:
            require_values(f"Categorical.{method}", name, value, array, holds, wanted)
        return array

    def _fraction(self, method: str, name: str, value: ArrayLike) -> jax.Array:
        return self._setting(method, name, value, lambda x: (x >= 0) & (x <= 1), "from 0 to 1")

    def _comparable(self, method: str, other: Categorical) -> Rows:
        function = f"Categorical.{method}"
        if not isinstance(other, Categorical):
            raise TypeError(
                f"{function}: `other` is {describe(other)}. "
                "Pass `Categorical(logits=...)` or `Categorical(probs=...)`."
            )
        if not shape_poly.symbolic_equal_dim(self.num_categories, other.num_categories):
            raise ValueError(
                f"{function}: `other` has {other.num_categories} classes. "
                f"Pass a distribution over {self.num_categories} classes, like this one."
            )
        broadcast_shape(function, other=other.batch_shape, batch=self.batch_shape)
        return other._rows

    def _sample(self, method: str, key: jax.Array, sample_shape: SampleShape) -> jax.Array:
        function = f"Categorical.{method}"
        return sample(as_key(function, key), self._rows, _as_sample_shape(function, sample_shape))

    def _set(self, form: Form, entries: Any) -> None:
        narrow = jnp.dtype(form.narrow) if form.narrow else None
        object.__setattr__(self, "_form", form)
        object.__setattr__(self, "_rows", Rows(entries, form.from_logits, narrow))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._rows.entries, *self._form

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set(Form(*state[1:]), state[0])

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"Categorical is immutable. Make a new one to change `{name}`.")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        name, entries = "logits" if self._rows.from_logits else "probs", self._rows.entries
        if not (hasattr(entries, "shape") and hasattr(entries, "dtype") and entries.shape):
            return f"Categorical({name}={entries!r})"
        return (
            f"Categorical({name}={entries.dtype}{list(entries.shape)}, "
            f"batch_shape={self.batch_shape}, num_categories={self.num_categories})"
        )


def _is_top_k(x: Any) -> Any:
    return (x >= 0) | (x + 1 == 0)  # an unsigned array cannot be compared with -1


def _flatten(distribution: Categorical) -> tuple[list[jax.Array], Form]:
    return [distribution._rows.entries], distribution._form


def _unflatten(form: Form | bool, leaves: Iterable[Any]) -> Categorical:
    """Pickles from release 0.1 name this function, and hold `from_logits` alone as the form."""
    (entries,) = leaves  # unchecked: JAX also passes leaves that are not arrays
    distribution = object.__new__(Categorical)
    distribution._set(Form(form) if isinstance(form, bool) else form, entries)
    return distribution


def _serialize(form: Form) -> bytes:
    return bytes([form.from_logits + 2 * (not form.validate)]) + form.narrow.encode()


def _deserialize(stored: bytes) -> Form:
    return Form(bool(stored[0] & 1), not stored[0] & 2, bytes(stored[1:]).decode())


jax.tree_util.register_pytree_node(Categorical, _flatten, _unflatten)
jax.export.register_pytree_node_serialization(
    Categorical,
    serialized_name="jaxdist.Categorical",
    serialize_auxdata=_serialize,
    deserialize_auxdata=_deserialize,
)


def _as_sample_shape(function: str, sample_shape: SampleShape) -> tuple[Dim, ...]:
    return () if sample_shape is None else as_shape(function, "sample_shape", sample_shape)
