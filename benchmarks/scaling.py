"""Measure costs that grow with graph size or the number of calls, relative to stock PyTensor."""

import gc
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import applys_between

import pytensor_bcast
from benchmarks.sides import seconds_per_call
from benchmarks.workloads import gaussian

# Runs the rewrites of the Numba mode, but compiles nothing.
REWRITES_ONLY = Mode("py", "fast_run").excluding("cxx_only")


@contextmanager
def stock() -> Iterator[None]:
    pytensor_bcast.disable()
    try:
        yield
    finally:
        pytensor_bcast.enable()


def _layers(depth: int, width: int) -> tuple[list, pt.TensorVariable]:
    inputs = [pt.matrix(f"x{i}") for i in range(width)]
    h = inputs[0]
    for layer in range(depth):
        operand = inputs[(layer + 1) % width]
        h = pt.tanh(h @ operand if layer % 4 == 0 else h * operand)
    return inputs, h.sum()


def _phases(depth: int, width: int) -> tuple[np.ndarray, int]:
    gc.collect()
    marks = [time.process_time()]
    inputs, cost = _layers(depth, width)
    marks.append(time.process_time())
    gradients = pt.grad(cost, inputs)
    marks.append(time.process_time())
    function = pytensor.function(inputs, gradients, mode=REWRITES_ONLY)
    marks.append(time.process_time())
    return np.diff(marks), len(function.maker.fgraph.apply_nodes)


def growth() -> None:
    print(f"{'layers, inputs':16}{'stock (s)':>10}{'build':>8}{'grad':>8}{'rewrite':>8}{'all':>8}")
    sys.setrecursionlimit(100_000)  # Stock's `grad` recurses once for each layer.
    _phases(12, 3)
    for depth, width in [(200, 10), (200, 100), (2000, 10), (2000, 100)]:
        ours, theirs = [], []
        for _ in range(5 if depth < 1000 else 1):
            with stock():
                theirs.append(_phases(depth, width)[0])
            ours.append(_phases(depth, width)[0])
        mine, base = np.min(ours, 0), np.min(theirs, 0)
        ratios = "".join(f"{r:8.2f}" for r in (*mine / base, mine.sum() / base.sum()))
        print(f"{f'{depth}, {width}':16}{base.sum():10.1f}{ratios}", flush=True)


def fourth_derivative() -> None:
    def nodes() -> np.ndarray:
        x, y = pt.vectors("x", "y")
        out = pt.sin(x * y) * pt.exp(-x)
        for _ in range(4):
            out = pt.grad(out.sum(), x)
        built = len(list(applys_between([x, y], [out])))
        compiled = pytensor.function([x, y], out, mode=REWRITES_ONLY).maker.fgraph
        return np.array([built, len(compiled.apply_nodes)])

    with stock():
        base = nodes()
    print("nodes of a fourth derivative: {:.2f} as built, {:.2f} compiled".format(*nodes() / base))


def _gaussian(shapes: list) -> Callable:
    inputs = [pt.vector(shape=shape) for shape in shapes]
    cost = gaussian(pt, *inputs)
    outputs = [cost, *pt.grad(cost, inputs[1:])]
    return pytensor.function(inputs, outputs, mode="NUMBA", trust_input=True)


def changing_shapes() -> None:
    def run(calls: list) -> None:
        for function, args in calls:
            function(*args)

    ours = _gaussian([(None,)] * 3)
    with stock():
        plain, stretched = _gaussian([(None,)] * 3), _gaussian([(None,), (1,), (1,)])
    full, unit = [np.ones(8)] * 3, [np.ones(8), np.ones(1), np.ones(1)]
    cases = {
        "two patterns in turn": [(plain, full), (stretched, unit)] * 100,
        "a new batch size each call": [(stretched, [np.ones(n), *unit[1:]]) for n in range(2, 202)],
    }
    for name, twins in cases.items():
        sides = [twins, [(ours, args) for _, args in twins]]
        times = [[seconds_per_call(run, [side], 1) for side in sides] for _ in range(300)]
        base, mine = np.min(times, 0)
        print(f"{name}: {mine / base:.2f}, with {len(ours.vm.variants)} variants in all")

    data = np.ones(100_002)
    tracemalloc.start()
    for n in range(2, 100_002):
        ours(data[: n % 997 + 2], *([data[:1]] * 2 if n % 2 else [data[: n % 997 + 2]] * 2))
        if n == 1000:
            early = tracemalloc.get_traced_memory()[0]
    print(f"memory gained over 100,000 calls: {tracemalloc.get_traced_memory()[0] - early} bytes")
    tracemalloc.stop()


def import_time() -> None:
    script = (
        "from time import process_time as t; a = t(); import pytensor.tensor; b = t();"
        "import pytensor_bcast; print((t() - b) / (b - a))"
    )
    ratios = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7)]
    print(f"import, over PyTensor's own: {median(ratios):.3f}")


def main() -> None:
    import_time()
    fourth_derivative()
    changing_shapes()
    growth()
