"""The C++ that Ops include in their generated modules."""

from functools import cache
from importlib.resources import files


@cache
def support_source(name: str) -> str:
    """Return the text of a file in this folder."""
    return files(__name__).joinpath(f"{name}.hpp").read_text()
