"""Run programs under the audit and under plain Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytensor_bcast

PROGRAMS = Path(__file__).parent / "programs"
AUDIT = ["-m", "pytensor_bcast", "audit"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(pytensor_bcast.__file__).parents[1])}
CLEAN = "\npytensor_bcast audit: no place where"


def python(*arguments, env=ENVIRONMENT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, **options)


class Audited:
    """One program, run both ways. A line that ends in a comment is known by that comment."""

    def __init__(self, name, *arguments):
        self.plain = python(PROGRAMS / name, *arguments)
        self.audited = python(*AUDIT, PROGRAMS / name, *arguments)
        assert self.plain.returncode == 0, self.plain.stderr
        blocks = self.audited.stderr.split("\n\n")
        blocks = [block.strip() for block in blocks]
        self.notes = [block for block in blocks if block.startswith("Note: ")]
        self.places = {}
        for block in (block for block in blocks if block.startswith("File ")):
            label = block.splitlines()[0].rpartition("  # ")[2]
            assert label not in self.places, block
            self.places[label] = block

    def results(self, label, whose):
        """The arrays that the report gives for a place as "stock's" or as "right"."""
        found = re.findall(
            rf"^ *{whose} [^:\n]+: (.+?)(?: of shape .*)?$", self.places[label], re.M
        )
        return [eval(text) for text in found]
