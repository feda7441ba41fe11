"""Time what precedes a model's first draw, and one gradient, over stock Numba.

    python -m benchmarks.first_draw [--json FILE] [module:function ...]

A function returns a PyMC model, or a tuple of one and a point. Each side is a forked process with
an empty cache, and stock's never imports this package. Numba's start-up is not counted.
"""

import argparse
import ctypes
import gc
import json
import logging
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

COLUMNS = ("compile", "memory", "python", "first draw", "sampler")
ROUNDS, SECONDS_PER_ROUND = 40, 0.004

#: Makes a number of calls.
Calls = Callable[[int], None]
#: What was measured while compiling, the values at a point, and the calls to time.
Prepared = tuple[dict[str, float], Any, Calls]


def point_near(model: Any, start: dict) -> Any:
    """Return a raveled point, moved off the start, where many terms of the gradient are 0."""
    import numpy as np

    rng = np.random.default_rng(0)
    moved = {x.name: rng.normal(start[x.name], 0.01) for x in model.continuous_value_vars}
    return np.concatenate([np.ravel(value) for value in moved.values()])


def from_python(model: Any, start: dict) -> Prepared:
    """Compile the density and its gradient as PyMC's own NUTS does."""
    point, began = point_near(model, start), time.process_time()
    made = model.logp_dlogp_function(ravel_inputs=True, initial_point=start, mode="NUMBA")
    made.set_extra_values(start)
    function = made._pytensor_function
    function.trust_input = True
    values = function(point)
    figures = {"compile": time.process_time() - began}
    figures["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def calls(count: int) -> None:
        for _ in range(count):
            function(point)

    return figures, values, calls


def from_nutpie(model: Any, start: dict) -> Prepared:
    """Run `pm.sample` for one draw, then call the gradient through nutpie's pointer."""
    import numpy as np
    import nutpie
    import pymc as pm

    options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
    with patch("nutpie.sample", wraps=nutpie.sample) as sample:
        began = time.process_time()
        pm.sample(1, tune=1, model=model, nuts_sampler="nutpie", random_seed=0, **options)
        figures = {"first draw": time.process_time() - began}
    from numba import njit

    loop = njit(native_loop)
    compiled, point = sample.call_args.args[0], point_near(model, start)
    values = [np.zeros(()), np.zeros_like(point)]
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(compiled.compiled_logp_func.address)

    def calls(count: int) -> None:
        addresses = (x.ctypes.data for x in (point, values[1], values[0], compiled.user_data))
        loop(count, function, len(point), *addresses)

    calls(1)
    return figures, values, calls


def native_loop(count: int, function: Any, n: int, x: int, grad: int, logp: int, data: int) -> None:
    for _ in range(count):
        function(n, x, grad, logp, data)


def start_numba() -> None:
    """Compile a small function, so that stock is not charged for Numba's start-up."""
    import pytensor

    x = pytensor.tensor.ivector()
    pytensor.function([x], x.cumsum(), mode="NUMBA")([1])


def _serve(pipe: Any, builder: str, prepare: Callable[..., Prepared], is_ours: bool) -> None:
    if is_ours:
        import pytensor_bcast

        pytensor_bcast.enable(accelerate=True)
    else:
        start_numba()
    built = resolve_name(builder)()
    model, start = built if isinstance(built, tuple) else (built, built.initial_point(0))
    if prepare is from_nutpie and model.discrete_value_vars:
        pipe.send(({}, []))
        return
    gc.freeze()  # Otherwise either side may pay for a full collection of the imports.
    figures, values, calls = prepare(model, start)
    pipe.send((figures, values))
    while count := pipe.recv():
        began = time.perf_counter()
        calls(count)
        pipe.send((time.perf_counter() - began) / count)


@contextmanager
def side(cache: str, *work: Any) -> Iterator[tuple[Any, dict[str, float], Any]]:
    """Start a process, and yield the pipe to it, its figures and its values."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, *work))
    before = set(Path(cache).rglob("*"))
    process.start()
    theirs.close()
    try:
        figures, values = ours.recv()
        for path in set(Path(cache).rglob("*")) - before:
            if path.is_file() and "compiledir_" not in str(path):  # PyTensor's C loop is kept.
                path.unlink()
        yield ours, figures, values
    finally:
        process.kill()
        process.join()


def seconds_per_call(pipe: Any, count: int) -> float:
    pipe.send(count)
    return pipe.recv()


def compare(builder: str, cache: str) -> dict[str, list[float]]:
    """Return stock's figure and ours for each column. The calls of the two sides take turns."""
    import numpy as np

    row = {}
    for column, prepare in (("python", from_python), ("sampler", from_nutpie)):
        with (
            side(cache, builder, prepare, False) as stock,
            side(cache, builder, prepare, True) as ours,
        ):
            pipes, figures, values = zip(stock, ours, strict=True)
            if not figures[0]:
                continue
            for expected, found in zip(*values, strict=True):
                np.testing.assert_allclose(found, expected, 1e-6, 1e-9 * abs(expected).max())
            counts = {
                pipe: 1 + int(SECONDS_PER_ROUND / seconds_per_call(pipe, 3)) for pipe in pipes
            }
            times = [[seconds_per_call(*each) for each in counts.items()] for _ in range(ROUNDS)]
            row |= {name: [each[name] for each in figures] for name in figures[0]}
            row[column] = list(1e6 * np.min(times, axis=0))
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_draw", description=__doc__)
    default = ["benchmarks.analysis:radon", "benchmarks.analysis:counts"]
    parser.add_argument("models", nargs="*", default=default, metavar="module:function")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args(arguments)
    table: dict[str, dict[str, list[float]]] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
        os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
        import_module("pymc"), import_module("nutpie")  # Once, for both sides.
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        print("Stock, ours and their ratio, in s, MiB, us, s and us:", ", ".join(COLUMNS))
        for builder in options.models:
            row = table[builder] = compare(builder, cache)
            pairs = (row[name] for name in COLUMNS if name in row)
            cells = (f"{stock:8.1f}{ours:8.2f}{ours / stock:6.2f}" for stock, ours in pairs)
            print(f"{builder:40.40}", *cells, sep=" |", flush=True)
            if options.json:
                options.json.write_text(json.dumps(table, indent=1))
    for name in COLUMNS:
        if ratios := [row[name][1] / row[name][0] for row in table.values() if name in row]:
            print(f"{name}: geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
