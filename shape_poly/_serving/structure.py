"""The structure of arguments and results, in a form that needs none of the classes they came in.

A structure is `"array"`, None, or a dict with one key that names the container:
`{"list": [...]}`, `{"tuple": [...]}` or `{"dict": [[key, ...], ...]}`. Its children are in the
order in which JAX flattens them. Any other pytree node is described as a dict or as a tuple.
"""

import enum
import hashlib
import inspect
import itertools
import reprlib
from collections.abc import Iterator, Mapping, Set
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.tree_util import DictKey, GetAttrKey

Structure: TypeAlias = str | dict[str, list[Any]] | None

ARRAY = "array"
MAX_RANK = 64  # NumPy's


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


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Dicts, lists and tuples around the next of `leaves`."""
    if not isinstance(structure, dict):
        return None if structure is None else next(leaves)
    kind, parts = _parts(structure)
    children = {key: rebuild(part, leaves) for key, part in parts.items()}
    return children if kind == "dict" else {"list": list, "tuple": tuple}[kind](children.values())


def plain(tree: Any) -> Any:
    """`tree` as a loaded program would return it."""
    return rebuild(describe(tree), iter(jax.tree.leaves(tree)))


def leaves_like(structure: Structure, tree: Any, path: str = "args") -> Iterator[Any]:
    """The leaves of `tree` in the order of `structure`. A list of numbers is one leaf.

    Raises:
        ValueError: `tree` has another structure.
    """
    node = None if tree is None else _children(tree)
    if not isinstance(structure, dict):
        is_array = tree is not None and (node is None or is_list_of_numbers(tree))
        if is_array != (structure == ARRAY) or (structure is None and tree is not None):
            raise ValueError(f"`{path}` must be {structure and 'an array'}, got {_brief(tree)}.")
        yield from [tree] * is_array
        return
    kind, parts = _parts(structure)
    if node is None or node[0] != kind or node[1].keys() != parts.keys():
        wanted = f"with the keys {reprlib.repr([*parts])}" if kind == "dict" else f"of {len(parts)}"
        raise ValueError(f"`{path}` must be a {kind} {wanted}, got {_brief(tree)}.")
    for key, part in parts.items():
        yield from leaves_like(part, node[1][key], f"{path}[{key!r}]")


def leaf_order(structure: Structure, tree: Any) -> list[int] | None:
    """Where each array of `structure` stands among the leaves that JAX finds in `tree`.

    None if `tree` has another structure, or has a list of numbers for an array.
    """
    own = describe(tree)
    try:
        found = list(leaves_like(structure, rebuild(own, map(str, itertools.count()))))
    except ValueError:
        return None
    return [*map(int, found)] if all(isinstance(mark, str) for mark in found) else None


def is_list_of_numbers(tree: Any, rank: int = MAX_RANK) -> bool:
    is_list = type(tree) in (list, tuple) and rank > 0
    return is_list and all(
        isinstance(item, int | float | complex) or is_list_of_numbers(item, rank - 1)
        for item in tree
    )


def static_fields(tree: Any, path: str = "args") -> dict[str, list[str]]:
    """For each custom pytree node: the name of its class, and a digest of its static fields."""
    node = None if tree is None or is_list_of_numbers(tree) else _children(tree)
    found = {}
    if node and type(tree) not in (dict, list, tuple):
        own: Any = jax.tree.structure(tree, is_leaf=lambda child: child is not tree)
        digest = hashlib.sha256(_text(own.node_data()[1]).encode()).hexdigest()[:16]
        found[path] = [type(tree).__name__, digest]
    for key, child in node[1].items() if node else ():
        found |= static_fields(child, f"{path}[{key!r}]")
    return found


def _text(value: Any, depth: int = 6) -> str:
    """Like `repr`, but the same in every process."""
    if isinstance(value, int | float | complex | str | bytes | enum.Enum | np.dtype | np.generic):
        return repr(value)
    if isinstance(value, type) or inspect.isroutine(value) or depth == 0:
        return getattr(value, "__name__", "")
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return str(sorted(_text(item, depth - 1) for item in items))
    if isinstance(value, list | tuple):
        return str([_text(item, depth - 1) for item in value])
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    fields = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return type(value).__name__ + _text(fields, depth - 1)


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
