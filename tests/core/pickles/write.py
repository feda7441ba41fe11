"""Write the pickles of a release for the installed PyTensor. `test_format.py` opens them.

Run this file with the release first on the path, once on each stack:

    PYTHONPATH=<a checkout of the release> python tests/core/pickles/write.py format1

Files of a published release are never written again: they stand for what users have stored.
"""

import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph

import pytensor_bcast as pb
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import UnstretchedLengths

PY = Mode("py", RewriteDatabaseQuery(["fast_run"], exclude=["cxx_only", "local_careduce_fusion"]))
x, y = pt.dvectors("x", "y")
m = pt.dmatrix("m")


def product():
    return [x * y, pt.grad((x * y).sum(), x)]


def static_sizes():
    boxes = pt.stack([x, x, x + 2, x + 2], axis=1)
    return [
        pb.flatnonzero(x > 1, size=3),
        pb.unique(x, size=3, fill_value=9),
        pb.repeat(x, 2, total_repeat_length=5),
        pb.bincount(x.astype("int64"), length=3),
        pb.nms(boxes, x, 0.5, size=4),
        pt.grad((pb.as_strided(x, (2, 2), (1, 1)) ** 2).sum(), x),
    ]


def windows():
    view = pb.sliding_window_view(x, 2)
    return [view.sum(-1), view.max(-1), *(pt.grad(v.sum(), x) for v in (view**3, view.max(-1)))]


def batching():
    def doubled(v):
        return pb.while_loop(lambda v: v < 10, lambda v: (2 * v,), (v,), max_steps=8)[0]

    return [
        pb.cond(x.sum() > 0, lambda: x * y, lambda: x - y),
        pb.vmap(lambda v: pb.cond(v > 0, pt.sqrt, pt.neg, v))(y),
        pb.vmap(lambda row: pt.unique(row).sum())(m),
        pb.vmap(lambda row: row.reshape((2, -1)))(m),
        pt.grad(doubled(x[0]), x),
    ]


def graphs():
    """Return the graphs to pickle, each as its inputs and its outputs."""
    unstretched = UnstretchedLengths("{0} may not stretch to {1}")(x.shape[0], y.shape[0])
    return {
        "gradient": ([x, y], product()),
        "rewritten": ([x, y], [rewrite_graph(x * y / y)]),
        "by_hand": ([x, y], [pb.broadcast_to(x, y.shape), pb.sum_to_shape(y, x.shape)]),
        "assumptions": ([x, y], [pt.mul(*pb.assume_same_length(x, y)), pb.assume_not_one(y)]),
        "unstretched": ([x, y], [checked(x * y, [unstretched])]),
        "static_sizes": ([x], static_sizes()),
        "windows": ([x], windows()),
        "batching": ([x, y, m], batching()),
    }


def functions():
    found = {name: pytensor.function(*graph, mode=PY) for name, graph in graphs().items()}
    total = pytensor.shared(np.zeros(1), "total")
    found["updates"] = pytensor.function([x], total, updates={total: total + x}, mode=PY)
    found["used"] = pytensor.function([x, y], product(), mode=PY)
    found["used"]([1.0, 2.0], [3.0])
    for action in ("warn", "raise"):
        with pb.watch(action):
            found[f"watched_{action}"] = pytensor.function([x, y], product(), mode=PY)
    found["guarded_numba"] = pytensor.function([x, y], product(), mode="NUMBA")
    pb.enable(specialize=False)
    found["general"] = pytensor.function([x, y], product(), mode=PY)
    for name in ("assumptions", "by_hand"):
        found[f"general_{name}"] = pytensor.function(*graphs()[name], mode=PY)
    found["general_numba"] = pytensor.function([x, y], product(), mode="NUMBA")
    found["general_jax"] = pytensor.function([x, y], pt.arange((x * y).shape[0] + 1), mode="JAX")
    return found


class Pickler(pickle._Pickler):
    """Keeps the call stacks, which are part of the format, without folders or source text."""

    def save(self, obj, save_persistent_id=True):
        if type(obj) is tuple and [type(part) for part in obj] == [str, int, str, str]:
            obj = (*obj[:3], None)
        elif type(obj) is str:
            for folder in sorted(filter(None, sys.path), key=len, reverse=True):
                obj = obj.replace(f"{folder}/", "")
        super().save(obj, save_persistent_id)


def later_objects():
    """Return what format 2 added: inner graphs, transforms and vector loops."""
    steps = pytensor.scan(pt.mul, sequences=m, non_sequences=y, return_updates=False)
    wrapped = pytensor.OpFromGraph([x, y], [pt.exp(x) * y])(x, y)
    inner = [steps, pt.grad(steps.sum(), m), pt.grad(wrapped.sum(), x)]
    wrapped.owner.op._lop_op_cache.clear()  # Stock keeps a closure there, which needs cloudpickle.
    mapped = [pb.vmap(pb.grad(lambda row: (row * y).sum()))(m)]
    pb.enable(specialize=True)
    found = {"graph_inner": ([x, y, m], inner), "graph_mapped": ([y, m], mapped)}
    found["function_inner"] = pytensor.function([x, y, m], inner, mode=PY)
    with pb.enabled(accelerate=True):
        cost = pt.log(pt.exp(x) * y).sum()
        found["function_vector_loop"] = pytensor.function([x, y], [cost, pt.grad(cost, x)], "NUMBA")
        found["function_matrix_loop"] = pytensor.function(
            [y], [pt.linalg.inv(y[:, None, None] * np.eye(2) + np.eye(2, k=1))[:, 0, 0]], "NUMBA"
        )
    return found


def accelerated_objects():
    """Return functions that hold every kind of step of a vector loop, each with its graph."""
    rows, table = pt.tensor("rows", shape=(None, 3)), pt.tensor("table", shape=(4, 3))
    i, picked = pt.lvector("i"), pt.lvector("picked")
    e, by_row = pt.exp(rows), (pt.arange(rows.shape[0]), picked)
    cost = pt.special.log_softmax(rows * table[i] + (rows @ table.T)[:, 1:], axis=1)[by_row].sum()
    steps = [cost, *pt.grad(cost, [rows, table]), e[by_row].set(0), e[:, 1:].inc(e[:, :2])]
    steps += [pt.concatenate([e[:, 2:], 1 / e], axis=1), e.max(0), (e.astype("float32") > 1).any(1)]
    stretched = pt.tanh(m * x).sum()
    looped = pytensor.scan(lambda row: pt.exp(row * x).sum(), m, return_updates=False)
    rng = pytensor.shared(np.random.default_rng(0))
    square = pt.exp(-((rows[:, :, None] - rows[:, None]) ** 2)) + np.eye(3)
    graphs = {
        "steps": ([rows, table, i, picked], steps),
        "stretched": ([m, x], [stretched, *pt.grad(stretched, [m, x])]),
        "looped": ([m, x], [looped, pt.grad(looped.sum(), x)]),
        "drawn": ([x], [pt.random.normal(pt.exp(pt.specify_shape(x, 3)), 0, rng=rng)]),
        "solved": ([rows], [pt.linalg.solve(square, rows, b_ndim=1), pt.linalg.cholesky(square)]),
    }
    found = {f"graph_{name}": graph for name, graph in graphs.items()}
    for kind, specialize in [("guarded", True), ("general", False)]:
        with pb.enabled(specialize=specialize, accelerate=True):
            found |= {
                f"{kind}_{name}": pytensor.function(*g, "NUMBA") for name, g in graphs.items()
            }
    return found


def main(release):
    pytensor.config.cxx = ""  # A function's pickle holds the compiler's path.
    sys.setrecursionlimit(20_000)
    objects = {f"graph_{name}": graph for name, graph in graphs().items()}
    objects |= {f"function_{name}": function for name, function in functions().items()}
    objects |= later_objects() if release != "format1" else {}
    objects |= accelerated_objects() if release not in ("format1", "format2") else {}
    minor = ".".join(pytensor.__version__.split(".")[:2])
    path = Path(__file__).with_name(f"{release}-pytensor-{minor}.zip")
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in objects.items():
            # With protocol 5, the Python pickler confuses an empty array with empty bytes.
            Pickler(file := io.BytesIO(), protocol=4).dump(value)
            archive.writestr(zipfile.ZipInfo(name), file.getvalue(), zipfile.ZIP_LZMA)


if __name__ == "__main__":
    main(sys.argv[1])
