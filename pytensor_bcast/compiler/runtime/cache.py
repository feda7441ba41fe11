"""Object files on disk, by a key that covers all that decides their contents.

Any file may be missing, damaged or unwritable: the code is then compiled again. So no process
locks anything, and any may delete a file at any time.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from pytensor import config

#: Part of every key. Raise it when the same LLVM text is compiled in another way.
VERSION = 1
LIMIT_VARIABLE, _DEFAULT_LIMIT = "PYTENSOR_BCAST_CACHE_MB", 256
#: A file lies in the subfolder named by its key's first digit. Each subfolder has an equal share of
#: the limit, so a writer has to list only its own.
_SUBFOLDERS = "0123456789abcdef"
#: A file takes whole blocks of the disk.
_BLOCK = 4096
#: A draft of this age, in seconds, was left by a writer that was killed.
_ABANDONED = 3600
_DRAFT = ".tmp"


class _File(NamedTuple):
    last_used: float
    size: int
    path: str


def folder() -> Path:
    return Path(config.base_compiledir) / "pytensor_bcast"


def limit() -> int:
    """Return the most bytes that the cache may take."""
    given = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT)
    if not given.isdecimal():
        raise ValueError(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not {given!r}.")
    return int(given) * 10**6


def _digest(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """Return the code that is stored under a key, if it is whole."""
    if not config.numba__cache:
        return None
    path = folder() / key[0] / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, code = stored[:32], stored[32:]
    if digest != _digest(key, code):
        return None
    with suppress(OSError):  # Many file systems do not record reads.
        os.utime(path)
    return code


def write(key: str, code: bytes) -> None:
    """Store code. A reader sees either all of it or none, since it is renamed into place."""
    if not config.numba__cache:
        return
    stored, place = _digest(key, code) + code, folder() / key[0]
    if (room := limit() // len(_SUBFOLDERS) - _on_disk(len(stored))) < 0:
        return
    draft = place / f"{uuid4().hex}{_DRAFT}"
    try:
        place.mkdir(parents=True, exist_ok=True)
        _shrink(place, room)
        draft.write_bytes(stored)
        os.replace(draft, place / key)
    except OSError:
        _delete(draft)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _delete(path: str | Path) -> None:
    with suppress(OSError):
        os.unlink(path)


def _files(place: Path) -> Iterator[_File]:
    with suppress(OSError), os.scandir(place) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if entry.is_file(follow_symlinks=False):
                    yield _File(status.st_mtime, _on_disk(status.st_size), entry.path)


def _all_files() -> list[_File]:
    return [file for name in _SUBFOLDERS for file in _files(folder() / name)]


def _shrink(place: Path, room: int) -> None:
    """Delete abandoned drafts, and the least recently used files that do not fit in `room`."""
    for file in sorted(_files(place), reverse=True):
        if file.path.endswith(_DRAFT):
            if time.time() - file.last_used > _ABANDONED:
                _delete(file.path)
        elif (room := room - file.size) < 0:
            _delete(file.path)


def clear() -> bool:
    """Delete all compiled code, and return whether nothing is left. Running programs go on."""
    for file in _all_files():
        _delete(file.path)
    return not _all_files()


def summary() -> str:
    """Say where the cache is, and how full."""
    files = _all_files()
    used = f"{sum(file.size for file in files) / 10**6:.1f} MB of {limit() // 10**6} MB"
    lines = [f"Folder: {folder()}", f"Files:  {len(files)}", f"Size:   {used} ({LIMIT_VARIABLE})"]
    if not config.numba__cache:
        lines.append("The cache is switched off by PyTensor's flag numba__cache.")
    return "\n".join(lines)


def main(arguments: Sequence[str]) -> int:
    """Run `python -m pytensor_bcast cache`, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m pytensor_bcast cache",
        description="Show the folder and the size of the cache of compiled code, or clear it.",
    )
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    is_done = parser.parse_args(arguments).action != "clear" or clear()
    try:
        print(summary())
    except ValueError as error:
        parser.error(str(error))
    if not is_done:
        print("Some files remain. The folder is read-only, or another process is compiling.")
    return int(not is_done)
