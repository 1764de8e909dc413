"""What a dimension is: an int, or one of JAX's symbolic sizes, which belongs to a scope."""

from typing import TYPE_CHECKING, Any, TypeAlias

from jax.export import SymbolicScope, is_symbolic_dim, symbolic_shape

SymbolicDim: Any = type(symbolic_shape("n")[0])  # JAX gives the class no public name.

if TYPE_CHECKING:
    Dim: TypeAlias = int | Any
else:
    Dim = int | SymbolicDim
Shape: TypeAlias = tuple[Dim, ...]


def is_ours(value: object) -> bool:
    """Whether `value` is a symbolic size of one of our traces. The hooks leave others to JAX."""
    is_size = issubclass(type(value), SymbolicDim)
    return is_size and getattr(value.scope, "facts", None) is not None  # type: ignore[attr-defined]


def scope_of(*dims: Dim) -> SymbolicScope | None:
    """The scope that the symbolic ones among `dims` share; None if all are concrete."""
    symbolic = [dim for dim in dims if is_symbolic_dim(dim)]
    for dim in symbolic[1:]:
        if dim.scope is not symbolic[0].scope:
            raise ValueError(
                f"The dimensions '{symbolic[0]}' and '{dim}' belong to different scopes. To share "
                "one, name both in one spec, or pass `scope=dim.scope` when parsing the second."
            )
    return symbolic[0].scope if symbolic else None
