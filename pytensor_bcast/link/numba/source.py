"""Compile generated source with Numba. Users' text is passed in globals, never as source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit

#: A jitted function and its key in PyTensor's cache, or None if it may not be cached.
Compiled = tuple[Callable[..., Any], str | None]


@cache
def _version() -> str:
    """Return a digest of the whole package: a kernel may use a helper or a constant of any file."""
    paths = sorted(Path(__file__).parents[2].rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def cache_key(*parts: object) -> str:
    """Return a cache key from the package's digest and `parts`, which need stable reprs."""
    return sha256(repr((_version(), *parts)).encode()).hexdigest()


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def jit(
    name: str,
    arguments: Iterable[str],
    body: Iterable[str],
    scope: Mapping[str, object] | None = None,
    keys: Sequence[object] = (),
    njit: Callable[[Callable], Callable] = numba_njit,
) -> Compiled:
    """Compile a function that can use `np` and the names in `scope`.

    `keys` go into the cache key, and must identify the contents of `scope`. If one is None, the
    function is not cached.
    """
    source = "\n".join([f"def {name}({', '.join(arguments)}):", *indent(body)])
    function = njit(compile_numba_function_src(source, name, {"np": np, **(scope or {})}))
    return function, None if None in keys else cache_key(source, keys)
