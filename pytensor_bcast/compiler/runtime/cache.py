"""Object files on disk, by a key that covers all that decides their contents.

Any file may be missing, damaged or unwritable: the code is then compiled again.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from pytensor import config

#: Part of every key. Raise it when the same LLVM text is compiled in another way.
VERSION = 1


def folder() -> Path:
    return Path(config.base_compiledir) / "pytensor_bcast"


def _digest(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """Return the code that is stored under a key, if it is whole."""
    if config.numba__cache:
        with suppress(OSError):
            stored = (folder() / key).read_bytes()
            digest, code = stored[:32], stored[32:]
            return code if digest == _digest(key, code) else None
    return None


def write(key: str, code: bytes) -> None:
    """Store code. A reader sees either all of it or none, since it is renamed into place."""
    if not config.numba__cache:
        return
    draft = folder() / f"{uuid4().hex}.tmp"
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_digest(key, code) + code)
        os.replace(draft, folder() / key)
    except OSError:
        with suppress(OSError):
            draft.unlink()
