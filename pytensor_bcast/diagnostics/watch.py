"""`watch`: make functions warn or raise when an unknown length is stretched."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from pytensor_bcast import state
from pytensor_bcast.diagnostics import patches
from pytensor_bcast.diagnostics.allow import Allow, allowed_names
from pytensor_bcast.diagnostics.watcher import Watcher


def watch(
    action: Literal["warn", "raise"] = "warn", *, allow: Allow = ()
) -> AbstractContextManager[None]:
    """Make the functions compiled in this block report each stretch of an unknown length.

    They go on reporting after the block has ended. Functions compiled outside it are untouched.
    A length that is declared as 1, or an axis that an operand lacks, is never reported.

    Parameters
    ----------
    action : {"warn", "raise"}
        Give a `StretchWarning` once for each place, or raise `ValueError` at every such call.
    allow : str, Variable or iterable of them
        The variables, and the dims of PyMC models, that may stretch without a report.

    Examples
    --------
    >>> import pytensor
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> with watch("raise"):
    ...     f = pytensor.function([x, y], x * y)
    >>> f([1.0, 2.0], [3.0, 4.0])
    array([3., 8.])
    >>> f([2.0], [3.0, 4.0])
    Traceback (most recent call last):
    pytensor_bcast.ops.lengths.BroadcastError: `x` was stretched from length 1 to 2 on its axis 0...
    """
    if action not in ("warn", "raise"):
        raise ValueError(f'watch takes "warn" or "raise", not {action!r}.')
    return _watching(action, allowed_names(allow))


@contextmanager
def _watching(action: str, allowed: frozenset[str]) -> Iterator[None]:
    if not state.switches.enabled:
        raise RuntimeError("watch sees nothing while the package is disabled. Call enable() first.")
    with state.watched_by(Watcher(action, allowed)), patches.applied():
        yield
