"""Run examples in a separate process, and pickle the results.

`python -m tests.libraries.worker ORDER FILE NAME...`, where ORDER says when the package is
imported: "never", or "before" or "after" the libraries.
"""

import gc
import pickle
import sys
import time
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path

ORDERS = ("never", "before", "after")


def _attempt(run):
    """Return the result of a function, or its traceback as text."""
    try:
        return run()
    except Exception:
        return traceback.format_exc(limit=-12)


def main(order, file, *names):
    gc.set_threshold(50_000)  # Graphs are full of cycles, and collecting them often is slow.
    if order == "before":
        import_module("pytensor_bcast")

    from pytensor import config

    from tests.libraries import registry
    from tests.libraries.measure import MEASURES
    from tests.modes import LAZY

    registry.load()
    if order == "after":
        import_module("pytensor_bcast")

    results = {}
    with config.change_flags(mode=LAZY, cxx=""):
        for name in names:
            start = time.process_time()
            if name in registry.WORKFLOWS:
                results[name, "results"] = _attempt(registry.WORKFLOWS[name])
            else:
                build = cache(registry.MODELS[name])
                for aspect, measure in MEASURES.items():
                    results[name, aspect] = _attempt(lambda m=measure, b=build: m(b()))
            print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
    assert ("pytensor_bcast" in sys.modules) == (order != "never")
    Path(file).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
