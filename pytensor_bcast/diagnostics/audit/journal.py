"""The files through which the audited processes tell the command what they saw.

An entry is written at once, so it outlasts a crash. This module imports nothing of PyTensor's.
"""

import json
import os
from enum import IntEnum
from typing import Any

#: The environment variable that names the folder of the files.
FOLDER = "PYTENSOR_BCAST_AUDIT"

#: A JSON object, with its `kind`.
Entry = dict[str, Any]

_folder = os.environ.get(FOLDER, "")  # Read at once: the program may clear its environment.


class Rank(IntEnum):
    """How a call's results compare. Of the calls that hit a place, the highest is shown."""

    AGREES = 1
    UNKNOWN = 2
    DIFFERS = 3


def write(kind: str, **fields: object) -> None:
    """Add an entry to this process's file."""
    if os.path.isdir(_folder):  # A process may outlive the command.
        with open(os.path.join(_folder, str(os.getpid())), "a", encoding="utf-8") as file:
            print(json.dumps({"kind": kind, **fields}), file=file)


def read(folder: str) -> list[Entry]:
    """Return the entries of all processes, except any that was only partly written."""
    entries = []
    for name in sorted(os.listdir(folder), key=int):
        with open(os.path.join(folder, name), encoding="utf-8") as file:
            entries += [json.loads(line) for line in file if line.endswith("\n")]
    return entries
