"""Nested tuples, lists and dicts of arguments or results. None is an empty tree, as in JAX."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Tree: TypeAlias = T | Sequence["Tree[T]"] | Mapping[Any, "Tree[T]"] | None


def _children(tree: object) -> dict[Any, Any] | None:
    if isinstance(tree, dict):
        return {key: tree[key] for key in sorted(tree, key=repr)}
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    return {} if tree is None else None


def flatten(tree: object, path: str = "") -> list[tuple[str, Any]]:
    """Return the leaves, each with the subscripts that reach it appended to `path`."""
    children = _children(tree)
    if children is None:
        return [(path, tree)]
    return [leaf for key, child in children.items() for leaf in flatten(child, f"{path}[{key!r}]")]


def leaves(tree: object) -> list[Any]:
    """Return the leaves, in the order of `flatten`."""
    return [leaf for _, leaf in flatten(tree)]


def unflatten(like: object, values: Iterable[object]) -> Any:
    """Return a tree shaped as `like` whose leaves are `values`."""

    def build(tree: Any, remaining: Iterator[object]) -> Any:
        children = _children(tree)
        if children is None:
            return next(remaining)
        built = {key: build(child, remaining) for key, child in children.items()}
        if isinstance(tree, dict):
            return {key: built[key] for key in tree}
        if hasattr(tree, "_fields"):
            return type(tree)(*built.values())
        return None if tree is None else type(tree)(built.values())

    return build(like, iter(values))


def spread(prefix: object, tree: object, what: str, path: str) -> list[Any]:
    """Return an entry of `prefix` for each leaf of `tree`. An entry stands for its whole subtree.

    `what` and `path` name the two trees in the error.
    """
    entries, children = _children(prefix), _children(tree)
    if prefix is None or entries is None:
        return [prefix] * len(leaves(tree))
    if children is None or entries.keys() != children.keys():
        found = "a single value" if children is None else f"the entries {list(children)}"
        raise ValueError(
            f"{what} gives {prefix!r} for {path}, which has {found}. Give one axis for each "
            "entry, or a single axis for all."
        )
    return [
        entry
        for key, child in children.items()
        for entry in spread(entries[key], child, what, f"{path}[{key!r}]")
    ]
