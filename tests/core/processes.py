"""Run code in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]


def run(script, *args, cwd=ROOT, flags=""):
    """Return what a script prints. `flags` are added to PyTensor's, and `cwd` leads the path."""
    all_flags = ",".join(filter(None, [os.environ.get("PYTENSOR_FLAGS"), flags]))
    result = subprocess.run(
        [sys.executable, "-c", dedent(script), *map(str, args)],
        cwd=cwd,
        env={**os.environ, "PYTENSOR_FLAGS": all_flags},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
