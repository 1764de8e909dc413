"""The structure of arguments and results, in a form that needs none of the classes they came in.

A structure is `"array"`, None, or a dict with one key that names the container:
`{"list": [...]}`, `{"tuple": [...]}` or `{"dict": [[key, ...], ...]}`. Its children are in the
order in which JAX flattens them. Any other pytree node is described as a dict or as a tuple.
"""

import collections
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import jax
from jax.tree_util import DictKey, GetAttrKey

Structure: TypeAlias = str | dict[str, list[Any]] | None

ARRAY = "array"


def describe(tree: Any) -> Structure:
    if tree is None:
        return None
    node = _children(tree)
    if node is None:
        return ARRAY
    kind, children = node
    if kind == "dict":
        return {kind: [[key, describe(child)] for key, child in children.items()]}
    return {kind: [describe(child) for child in children.values()]}


def custom_nodes(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each node that is no plain dict, list or tuple, with its path."""
    node = None if tree is None else _children(tree)
    if node and type(tree) not in (dict, list, tuple):
        yield path, tree
    for key, child in node[1].items() if node else ():
        yield from custom_nodes(child, f"{path}[{key!r}]")


def namedtuples_in(results: Any) -> dict[str, str]:
    """The name of each namedtuple's class, by its path."""
    nodes = custom_nodes(results, "result")
    return {path: type(node).__name__ for path, node in nodes if is_namedtuple(node)}


def is_namedtuple(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "_fields")


def rebuild(
    structure: Structure,
    leaves: Iterator[Any],
    namedtuples: Mapping[str, str] = {},
    path: str = "result",
) -> Any:
    """Dicts, lists, tuples and namedtuples around the next of `leaves`."""
    if not isinstance(structure, dict):
        return None if structure is None else next(leaves)
    kind, parts = _parts(structure)
    children = {
        key: rebuild(part, leaves, namedtuples, f"{path}[{key!r}]") for key, part in parts.items()
    }
    if path in namedtuples:
        return _loaded_namedtuple(namedtuples[path], tuple(children), *children.values())
    return children if kind == "dict" else {"list": list, "tuple": tuple}[kind](children.values())


def _loaded_namedtuple(name: str, fields: tuple[str, ...], *values: Any) -> Any:
    return _namedtuple_class(name, fields)(*values)


@functools.cache
def _namedtuple_class(name: str, fields: tuple[str, ...]) -> type:
    def item(self: Any, key: Any) -> Any:
        if isinstance(key, str) and key not in fields:
            raise KeyError(key)
        return tuple.__getitem__(self, fields.index(key) if isinstance(key, str) else key)

    def reduce(self: Any) -> Any:
        return _loaded_namedtuple, (name, fields, *self)

    base = collections.namedtuple("Loaded", fields, rename=True)  # type: ignore[misc]
    return type(name, (base,), {"__slots__": (), "__getitem__": item, "__reduce__": reduce})


def plain(tree: Any) -> Any:
    """`tree` in dicts, lists and tuples alone."""
    return rebuild(describe(tree), iter(jax.tree.leaves(tree)))


def leaves_like(
    structure: Structure,
    tree: Any,
    check_node: Callable[[str, Any], None] = lambda path, node: None,
    path: str = "args",
) -> Iterator[Any]:
    """The leaves of `tree` in the order of `structure`. A list in place of an array is one leaf.

    Raises:
        ValueError: `tree` has another structure.
    """
    if not isinstance(structure, dict):
        is_array = type(tree) in (list, tuple) or (tree is not None and _children(tree) is None)
        if (structure == ARRAY and not is_array) or (structure is None and tree is not None):
            raise ValueError(f"`{path}` must be {structure and 'an array'}, got {_brief(tree)}.")
        yield from [tree] * is_array
        return
    node = None if tree is None else _children(tree)
    if node is None and isinstance(tree, Mapping):  # as a tokenizer's output is
        node = "dict", dict(tree)
    elif node and type(tree) not in (dict, list, tuple):
        check_node(path, tree)
    kind, parts = _parts(structure)
    if node is None or node[0] != kind or node[1].keys() != parts.keys():
        wanted = f"with the keys {reprlib.repr([*parts])}" if kind == "dict" else f"of {len(parts)}"
        raise ValueError(f"`{path}` must be a {kind} {wanted}, got {_brief(tree)}.")
    for key, part in parts.items():
        yield from leaves_like(part, node[1][key], check_node, f"{path}[{key!r}]")


def leaf_order(structure: Structure, tree: Any) -> list[int] | None:
    """Where each array of `structure` stands among the leaves that JAX finds in `tree`.

    None if `tree` has another structure, or has a list for an array.
    """
    own = describe(tree)
    try:
        found = list(leaves_like(structure, rebuild(own, map(str, itertools.count()))))
    except ValueError:
        return None
    return [*map(int, found)] if all(isinstance(mark, str) for mark in found) else None


def _parts(structure: dict[str, list[Any]]) -> tuple[str, dict[Any, Structure]]:
    ((kind, parts),) = structure.items()
    return kind, {_hashable(k): part for k, part in (parts if kind == "dict" else enumerate(parts))}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key  # JSON has no tuples.


def _children(tree: Any) -> tuple[str, dict[Any, Any]] | None:
    """The kind of container that a node counts as, and its children by key. None for a leaf."""
    if isinstance(tree, dict) and type(tree) is dict and len({*map(type, tree)}) > 1:
        return "dict", tree  # JAX cannot sort such keys.
    pairs, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda child: child is not tree)
    if pairs and not pairs[0][0]:
        return None
    keys = [path[0] for path, _ in pairs]
    if type(tree) is dict or (keys and all(isinstance(k, DictKey | GetAttrKey) for k in keys)):
        names = [key.key if isinstance(key, DictKey) else key.name for key in keys]
        if len({*names}) == len(names):
            return "dict", {name: child for name, (_, child) in zip(names, pairs, strict=True)}
    return "list" if type(tree) is list else "tuple", dict(enumerate(child for _, child in pairs))


def _brief(tree: Any) -> str:
    node = None if tree is None else _children(tree)
    if node is None:
        return "an array" if hasattr(tree, "shape") else reprlib.repr(tree)
    name = type(tree).__name__
    if node[0] == "dict":
        return f"a {name} with the keys {reprlib.repr([*node[1]])}"
    return f"a {name} of {len(node[1])}"
