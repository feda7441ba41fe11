"""Check many generated programs, and list every failure: `python -m tests.programs`."""

import argparse
import gc
import logging
import sys
import time
import traceback
from collections import Counter

from tests.modes import BACKENDS, LAZY
from tests.programs.check import PATHS, check
from tests.programs.search import distinct_programs
from tests.programs.strategies import nested_programs, programs

MODES = {"py": LAZY, "c": BACKENDS["c"], "numba": BACKENDS["numba"], "jax": BACKENDS["jax"]}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.programs", description=__doc__)
    parser.add_argument("--programs", type=int, default=5000, help="how many to check")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=MODES, default="py")
    parser.add_argument("--nested", action="store_true", help="nest vmap, grad, einsum and Scan")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS, help="how to compile")
    options = parser.parse_args()
    logging.disable()  # PyTensor logs each failed rewrite before it raises.
    gc.set_threshold(50_000)  # Graphs are full of cycles, and collecting them often is slow.
    counts = Counter(failed=0)
    strategy = nested_programs if options.nested else programs
    drawn = distinct_programs(options.programs, options.seed, strategy)
    for number, program in enumerate(drawn, 1):
        try:
            counts.update(check(program, MODES[options.backend], options.paths))
        except Exception as error:
            counts["failed"] += 1
            print(
                f"FAILED {program!r}",
                "".join(traceback.format_exception(error, limit=-3)),
                sep="\n",
                flush=True,
            )
        if number % 100 == 0 or number == options.programs:
            print(f"{number} programs, {time.process_time():.0f} s: {dict(counts)}", flush=True)
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
