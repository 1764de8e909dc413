"""Puts a wrapper in the place of a part of JAX."""

import functools
import gc
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax

from shape_poly._tracing.dims import Dim

Original: TypeAlias = Callable[..., Any]


class UnsupportedJaxError(RuntimeError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"shape_poly does not work with JAX {jax.__version__}, which {fault}. "
            "Upgrade jaxdist, or use an earlier JAX."
        )


class Hook(NamedTuple):
    """A wrapper that acts on the sizes of our exports alone.

    Attributes:
        owner: The class, module, object or dict that holds the part.
        name: The part's name there.
        wrapper: Takes JAX's own part, then that part's arguments.
        reason: What JAX would do without it.
        probe: Given two sizes, uses the part as a user would, and tells whether the wrapper acted.
            None if JAX would raise an error of its own, or if each export checks it.
        default: Used in place of JAX's part if JAX has none. Without it, that is an error.
    """

    owner: Any
    name: Any
    wrapper: Callable[..., Any]
    reason: str
    probe: Callable[[Dim, Dim], Any] | None = None
    default: Any = ...

    def original(self) -> Any:
        members = self.owner if isinstance(self.owner, dict) else vars(self.owner)
        if self.name not in members and self.default is ...:
            raise UnsupportedJaxError(f"has moved {self.name}")
        return members.get(self.name, self.default)

    def install(self) -> None:
        original, wrapper = self.original(), self.wrapper
        inner = original.fget if isinstance(original, property) else original

        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(inner, *args, **kwargs)

        if inspect.isfunction(inner):
            functools.update_wrapper(replacement, inner)
        self._assign(property(replacement) if isinstance(original, property) else replacement)

    def _assign(self, part: Any) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.name] = part
        elif self.name == "__class__":  # `setattr` would change the class of the class.
            gc.get_referents(vars(self.owner))[0][self.name] = part
            self.owner.__doc__ = self.owner.__doc__  # This clears Python's cache of attributes.
        else:
            setattr(self.owner, self.name, part)


@functools.cache
def module_beside(public: Any, name: str | None = None) -> Any:
    """The private module that defines a public object, or the one called `name` in its folder."""
    is_class = isinstance(public, type)
    path = public.__module__ if is_class else inspect.unwrap(public).__globals__["__name__"]
    try:
        return importlib.import_module(f"{path.rpartition('.')[0]}.{name}" if name else path)
    except ImportError as error:
        raise UnsupportedJaxError(f"has moved {name}") from error
