"""Helpers for tests that inspect graphs or compare with stock PyTensor."""

from collections import Counter
from contextlib import contextmanager

import numpy as np

import pytensor_bcast
from pytensor_bcast.state import switches

OUR_OPS = {"BroadcastTo", "SumToShape"}


@contextmanager
def stock():
    """Build and compile as stock PyTensor does."""
    specialize = switches.specialize
    pytensor_bcast.disable()
    try:
        yield
    finally:
        pytensor_bcast.enable(specialize=specialize)


def all_nodes(fgraph):
    for node in fgraph.toposort():
        yield node
        inner = getattr(getattr(node.op, "core_op", node.op), "fgraph", None)
        if inner is not None:
            yield from all_nodes(inner)


def op_classes(fgraph):
    """Return the names of the Op classes in a graph and its inner graphs."""
    return {type(node.op).__name__ for node in all_nodes(fgraph)}


def op_counts(fgraph):
    """Count each Op in a graph. The scalar Ops of fused nodes are counted one by one."""
    counts = Counter()
    for node in all_nodes(fgraph):
        fused = getattr(getattr(node.op, "scalar_op", None), "fgraph", None)
        if fused is None:
            counts[type(node.op).__name__ if hasattr(node.op, "fgraph") else str(node.op)] += 1
        else:
            counts["Composite"] += 1
            counts.update(f"fused {inner.op}" for inner in fused.toposort())
    return counts


def last_variant(function):
    """Return the graph of the variant that was built last."""
    return function.vm.variants[-1].maker.fgraph


def finite_differences(function, args, position, step=1e-6):
    """Differentiate a scalar NumPy function by `args[position]`, with central differences."""
    gradient = np.zeros(np.shape(args[position]))
    for index in np.ndindex(gradient.shape):
        for sign in (1, -1):
            moved = [np.array(arg) for arg in args]
            moved[position][index] += sign * step
            gradient[index] += sign * function(*moved) / (2 * step)
    return gradient
