"""`python -m pytensor_bcast run`: run a program as `python` would, with acceleration on."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytensor_bcast.launch import startup
from pytensor_bcast.switch import ACCELERATE_VARIABLE


def main(arguments: Sequence[str]) -> int:
    """Run the program that the arguments name, and end as it does."""
    parser = argparse.ArgumentParser(
        prog="python -m pytensor_bcast run",
        usage="%(prog)s [-h] (script.py | -m module) [args ...]",
        description="Run a script or a module, and the Python processes that it starts, as if each "
        "called pytensor_bcast.enable(accelerate=True) after importing PyTensor.",
    )
    parser.add_argument("-m", dest="module", metavar="module", help="run a module, as `python -m`")
    parser.add_argument("script", nargs="?", metavar="script.py", help="the script to run")
    given = parser.parse_args(arguments[: 2 if "-m" in arguments[:1] else 1])
    if not given.module and not given.script:
        parser.error("give a script, or -m and a module")
    path = [*startup.__path__, os.environ.get("PYTHONPATH")]
    if (root := Path(__file__).parents[2]) == Path.cwd():  # A script's path lacks this folder.
        path.append(str(root))
    ours = {ACCELERATE_VARIABLE: "1", "PYTHONPATH": os.pathsep.join(filter(None, path))}
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    options += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    command = [sys.executable, *options, *arguments]
    if sys.platform == "win32":  # There, `exec` returns to the shell at once.
        return subprocess.call(command, env=os.environ | ours)
    os.execve(sys.executable, command, os.environ | ours)
