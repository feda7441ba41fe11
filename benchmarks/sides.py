"""Run each side of a comparison in a process that compiles cold, then times calls on request."""

import gc
import multiprocessing
import os
import shutil
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_bcast
from benchmarks.workloads import Workload

MODES = {"numba": "NUMBA", "c": "CVM", "jax": "JAX"}


def cpu_seconds() -> float:
    """Return the CPU time of this process and its compilers, which other load barely affects."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def warm_up(backend: str) -> None:
    """Compile a small function, so that the back end's start-up cost is not measured."""
    x = pt.ivector()
    np.asarray(pytensor.function([x], x.cumsum(), mode=MODES[backend])([1]))


def finished(function: Callable, backend: str) -> Callable:
    """Wrap a function to wait for its result, since JAX dispatches asynchronously."""
    return (lambda *args: function(*args)[0].block_until_ready()) if backend == "jax" else function


def seconds_per_call(function: Callable, args: list, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function(*args)
    return (time.perf_counter() - start) / repeats


def _library(workload: Workload, name: str) -> tuple[Callable, list]:
    """Return the workload written directly in JAX or PyTorch, and its arguments."""
    values, first = workload.arguments(), workload.first_parameter
    if name == "jit":
        import jax

        cost = lambda *args: workload.cost(jax.numpy, *args)  # noqa: E731
        for _ in range(workload.order - 1):
            cost = lambda *args, inner=cost: jax.grad(inner, first)(*args).sum()  # noqa: E731
        function = jax.jit(jax.value_and_grad(cost, tuple(range(first, len(values)))))
        return finished(function, "jax"), jax.device_put(values)
    import torch

    torch.set_num_threads(1)

    def value_and_grad(*args: Any) -> Any:
        out = workload.cost(torch, *args)
        for _ in range(workload.order - 1):
            out = torch.autograd.grad(out, args[first], create_graph=True)[0].sum()
        return out, torch.autograd.grad(out, args[first:])

    return value_and_grad, [torch.tensor(v, requires_grad=i >= first) for i, v in enumerate(values)]


def _peak_bytes(function: Callable, args: list, backend: str) -> int:
    """Return one call's peak allocation. JAX bypasses Python's allocator, so ask XLA instead."""
    if backend == "jax":
        vm = function.vm.variants[-1].vm if hasattr(function.vm, "variants") else function.vm
        shared = [cell.storage[0] for cell in function.input_storage[len(args) :]]
        memory = vm.jit_fn.lower(*args, *shared).compile().memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for variant in getattr(function.vm, "variants", [function]):
        if native := getattr(variant.vm, "native", None):  # Its workspace lasts between calls.
            peak += sum(version.executable.workspace_bytes for version in native.versions)
    return peak


def _compiled(workload: Workload, backend: str, side: str) -> tuple[float, Callable, list]:
    """Return when the compilation began, the function and its arguments.

    Stock sometimes runs a `Blockwise` in Numba's object mode, which makes the `MvNormal` twin
    ten times slower. That would bias the ratio in our favour, so it is compiled again.
    """
    for _ in range(20):
        start = cpu_seconds()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function, args = workload.compile(MODES[backend], twin=side == "twin")
        if side != "twin" or not any("object mode" in str(w.message) for w in caught):
            return start, function, args
    raise RuntimeError(f"The twin of {workload.name} runs in Numba's object mode.")


def _serve(pipe: Any, workload: Workload, backend: str, side: str) -> None:
    if side == "twin":
        pytensor_bcast.disable()
    else:
        pytensor_bcast.enable(specialize=side != "general", accelerate=side == "accelerated")
    if side in ("jit", "torch"):
        timed, args = _library(workload, side)
        timed(*args)
        pipe.send((0.0, None))
    else:
        if backend == "jax":  # JAX does not survive a fork once it has started.
            warm_up(backend)
        gc.freeze()  # Otherwise either side may pay for a full garbage collection of the imports.
        start, function, args = _compiled(workload, backend, side)
        results = [np.asarray(result) for result in function(*args)]
        pipe.send((cpu_seconds() - start, results))
        timed = finished(function, backend)
    while (repeats := pipe.recv()) is not None:
        if repeats:
            pipe.send(seconds_per_call(timed, args, repeats))
        else:
            pipe.send(_peak_bytes(function, args, backend))


@contextmanager
def cache_restored() -> Iterator[None]:
    """Delete the cache entries made in this block, so that the next side also compiles cold."""
    cache = Path(pytensor.config.base_compiledir)
    before = set(cache.rglob("*"))
    yield
    for path in set(cache.rglob("*")) - before:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)


class Side:
    """A subprocess that compiles and times one side of a comparison.

    `side` is "twin" (stock), "ours", "general", "accelerated", "jit" (plain JAX) or "torch".
    """

    def __init__(self, workload: Workload, backend: str, side: str) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(
            target=_serve, args=(theirs, workload, backend, side), daemon=True
        )
        with cache_restored():
            self._process.start()
            theirs.close()
            self.compile_seconds, self.results = self._pipe.recv()

    def seconds(self, repeats: int) -> float:
        self._pipe.send(repeats)
        return self._pipe.recv()

    def peak_bytes(self) -> int:
        return int(self.seconds(0))

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def best_seconds(sides: Mapping[str, Side], rounds: int) -> dict[str, float]:
    """Return each side's best time per call, over interleaved rounds of 2 ms."""
    repeats = {name: max(1, int(0.002 / side.seconds(3))) for name, side in sides.items()}
    times = [
        {name: side.seconds(repeats[name]) for name, side in sides.items()} for _ in range(rounds)
    ]
    return {name: min(turn[name] for turn in times) for name in sides}
