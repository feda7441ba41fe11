"""The `allow` argument of `check` and `watch`: the dims and variables that may stretch."""

from collections.abc import Iterable
from typing import TypeAlias

from pytensor.graph.basic import Variable

Allow: TypeAlias = str | Variable | Iterable[str | Variable]


def allowed_names(allow: Allow) -> frozenset[str]:
    """Return the names that an `allow` argument gives."""
    names = set()
    for entry in (
        allow if isinstance(allow, Iterable) and not isinstance(allow, str | Variable) else [allow]
    ):
        name = entry.name if isinstance(entry, Variable) else entry
        if not isinstance(name, str):
            raise TypeError(
                f"`allow` takes names of dims or variables, or variables that have names, but got "
                f"{entry!r}."
            )
        names.add(name)
    return frozenset(names)
