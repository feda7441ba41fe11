"""The supported releases of other packages, and the warning and the error for any other.

This module imports none of them, so that it works however much they have changed.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

#: For each package that we change, the first supported release and the first one that is too new.
SUPPORTED = {"pytensor": ("2.38", "3.5"), "pymc": ("5.28", "6.6"), "nutpie": ("0.16", "0.17")}


class UnsupportedRelease(ImportError):
    """An installed package lacks something that we need."""


def parse(version: str) -> tuple[int, ...]:
    """Return the numbers that a version begins with. A pre-release counts as its release."""
    return tuple(map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])))


def installed(package: str) -> str:
    """Return the version of a package that has been imported."""
    return str(getattr(sys.modules.get(package), "__version__", "of unknown version"))


def is_between(package: str, since: str | None, before: str | None) -> bool:
    """Whether the installed release is at least `since`, and older than `before`."""
    release = parse(installed(package))
    return (not since or parse(since) <= release) and (not before or release < parse(before))


def needs(package: str, since: str | None, before: str | None) -> bool | None:
    """Whether the installed release is in the range that needs a patch.

    Returns None if the version is not meaningful, as for a checkout without tags.
    """
    if (since or before) and not is_between(package, SUPPORTED[package][0], None):
        return None
    return is_between(package, since, before)


def _advice(package: str) -> str:
    since, before = SUPPORTED[package]
    return (
        f'Install a release that matches "{package}>={since},<{before}", or a newer pytensor_bcast.'
    )


@cache
def warn_if_unsupported(package: str) -> None:
    """Warn, once, if the installed release is outside the supported range."""
    if not is_between(package, *SUPPORTED[package]):
        warnings.warn(
            f"pytensor_bcast has not been tested with {package} {installed(package)}, and may give "
            f"wrong results. {_advice(package)}",
            RuntimeWarning,
            stacklevel=2,
        )


@contextmanager
def relying_on(package: str, subject: str = "something that it needs") -> Iterator[None]:
    """Turn the error for a name that `package` lacks into an `UnsupportedRelease`."""
    try:
        yield
    except UnsupportedRelease:
        raise
    except (ImportError, AttributeError, LookupError, TypeError) as error:
        raise UnsupportedRelease(
            f"pytensor_bcast cannot work with {package} {installed(package)}: {subject} is missing "
            f"or has changed ({type(error).__name__}: {error}). {_advice(package)}"
        ) from error
