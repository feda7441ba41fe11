"""Nested tuples, lists and dicts of arguments or results. None is an empty tree, as in JAX."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import optree

T = TypeVar("T")
Tree: TypeAlias = T | Sequence["Tree[T]"] | Mapping[Any, "Tree[T]"] | None

#: Where users register their own containers with optree.
NAMESPACE = "pytensor_bcast"


class StructureError(ValueError):
    """Two trees differ at `path`, where they hold `first` and `second`."""

    def __init__(self, path: str, first: object, second: object) -> None:
        super().__init__(path, first, second)
        self.path, self.first, self.second = path, first, second


def _register(node: Any) -> bool:
    """Register a subclass of dict, list or tuple, which optree would take for a leaf.

    It serves as optree's `is_leaf`, which sees each node first, and so returns False.
    """
    cls: Any = type(node)

    def build(keys: Any, items: Iterable[object]) -> Any:
        return cls(items) if keys is None else dict(zip(keys, items, strict=True))

    if issubclass(cls, dict | list | tuple) and optree.tree_is_leaf(node, namespace=NAMESPACE):
        optree.register_pytree_node(
            cls,
            lambda x: (x.values(), tuple(x), tuple(x)) if isinstance(x, dict) else (x, None),
            build,
            namespace=NAMESPACE,
        )
    return False


def _rank(key: object) -> tuple[int, str]:
    return (key, "") if type(key) is int else (0, repr(key))


def _flatten(tree: Any) -> tuple[list[tuple[int, tuple[Any, ...], Any]], optree.PyTreeSpec]:
    """Return `(position, keys, leaf)` for each leaf, sorted by keys, and the tree's structure."""
    paths, values, structure = optree.tree_flatten_with_path(tree, _register, namespace=NAMESPACE)
    found = list(zip(range(len(paths)), paths, values, strict=True))
    # optree leaves an OrderedDict, and keys that do not compare, in the order of insertion.
    found.sort(key=lambda leaf: list(map(_rank, leaf[1])))
    return found, structure


def flatten(tree: object, path: str = "") -> list[tuple[str, Any]]:
    """Return the leaves, each with the subscripts that reach it appended to `path`.

    Trees with the same subscripts give their leaves in the same order.
    """
    return [(path + "".join(f"[{k!r}]" for k in keys), leaf) for _, keys, leaf in _flatten(tree)[0]]


def leaves(tree: object) -> list[Any]:
    """Return the leaves, in the order of `flatten`."""
    return [leaf for _, _, leaf in _flatten(tree)[0]]


def unflatten(like: object, values: Iterable[object]) -> Any:
    """Return a tree shaped as `like` whose leaves are the first of `values`."""
    found, structure = _flatten(like)
    placed = {place: value for (place, _, _), value in zip(found, values, strict=False)}
    return structure.unflatten(placed[place] for place in range(len(found)))


def is_leaf(tree: object) -> bool:
    """Whether a value is neither a container nor None."""
    return _flatten(tree)[1].is_leaf()


def _children(tree: Any) -> dict[Any, Any] | None:
    structure = _flatten(tree)[1]
    if structure.is_leaf():
        return None
    children = optree.tree_leaves(tree, lambda node: node is not tree, namespace=NAMESPACE)
    return dict(zip(structure.entries(), children, strict=True))


def describe(tree: object) -> str:
    """Say what the top level of a tree holds, for an error."""
    children = _children(tree)
    return "a single value" if children is None else f"the entries {list(children)}"


def pairs(prefix: object, tree: object, path: str) -> list[tuple[str, Any, Any]]:
    """Return `(path, entry, subtree of tree)` for each entry of `prefix` that is a leaf or None.

    Only the subscripts must agree, so a tuple matches a list.

    Raises
    ------
    StructureError
        If `prefix` is not a prefix of `tree`.
    """
    entries = None if prefix is None else _children(prefix)
    if entries is None:
        return [(path, prefix, tree)]
    children = _children(tree)
    if children is None or entries.keys() != children.keys():
        raise StructureError(path, prefix, tree)
    return [
        pair
        for key in sorted(entries, key=_rank)
        for pair in pairs(entries[key], children[key], f"{path}[{key!r}]")
    ]


def spread(prefix: object, tree: object, what: str, path: str) -> list[Any]:
    """Broadcast a prefix tree, such as `in_axes`, to one entry for each leaf of `tree`.

    `what` and `path` name the two trees in the error.
    """
    try:
        return [entry for _, entry, subtree in pairs(prefix, tree, path) for _ in leaves(subtree)]
    except StructureError as error:
        raise ValueError(
            f"{what} gives {error.first!r} for {error.path}, which has {describe(error.second)}. "
            "Give one axis for each entry, or a single axis for all."
        ) from None


def tree_map(
    fn: Callable[..., object], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply a function to each leaf of nested tuples, lists, dicts and named tuples.

    Parameters
    ----------
    fn : callable
        Takes a leaf of `tree`, and what each of `rest` has in the same place.
    tree : tree
        None holds no leaf, and stays None.
    *rest : trees
        They have the structure of `tree`, or more beneath its leaves.
    is_leaf : callable, optional
        Says which containers to pass to `fn` whole.

    Returns
    -------
    tree
        The results, in the structure of `tree`. Dicts keep the order of their keys.

    Raises
    ------
    ValueError
        If the structures differ.

    Examples
    --------
    >>> params, slopes = {"w": [1.0, 2.0], "b": 3.0}, {"w": [2.0, 2.0], "b": -2.0}
    >>> tree_map(lambda p, g: p - 0.5 * g, params, slopes)
    {'w': [0.0, 1.0], 'b': 4.0}
    """
    if not callable(fn):
        raise TypeError(f"tree_map: fn must be a function of leaves, not {fn!r}. It comes first.")

    def stops(node: object) -> bool:
        return _register(node) or (is_leaf is not None and is_leaf(node))

    return optree.tree_map(fn, tree, *rest, is_leaf=stops, namespace=NAMESPACE)
