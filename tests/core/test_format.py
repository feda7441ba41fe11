"""Pickles name these classes and hold these properties, so later releases must keep them.

The files in `pickles/` were written by the release of each format, for each PyTensor that CI has.
"""

import pickle
import pickletools
import re
import zipfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytensor.link.basic import PerformLinker

from pytensor_bcast import BroadcastError, StretchWarning
from tests.modes import PY

OPS = {
    "batching.examplewise.Cond": "graphs mapped results",
    "batching.examplewise.RowCond": "graphs mapped results",
    "batching.examplewise.RowLoop": "graphs mapped results",
    "batching.reshape_length.ReshapeLength": "ndim axis",
    "batching.while_loop.TripCount": "max_steps",
    "batching.while_loop.While": "graph mismatches max_steps",
    "broadcast.BroadcastTo": "axes",
    "broadcast.SumToShape": "axes",
    "checked.Checked": "",
    "lengths.AxisLength": "axis",
    "lengths.BroadcastLengths": "message",
    "lengths.FitLengths": "message",
    "lengths.EqualLengths": "message",
    "lengths.UnequalLengths": "message",
    "lengths.UnstretchedLengths": "message",
    "static_size.as_strided.AsStrided": "base_ndim view_ndim",
    "static_size.as_strided.OverlapAdd": "base_ndim view_ndim",
    "static_size.gather.Gather": "ndim item_ndim",
    "static_size.gather.ScatterAdd": "ndim item_ndim",
    "static_size.nms.NonMaxSuppression": "size",
    "static_size.nonzero.StaticNonzero": "size ndim flat",
    "static_size.repeat.RepeatIndex": "size",
    "static_size.sliding_window.SlidingWindows": "window axis",
    "static_size.sliding_window.AddWindows": "window axis",
    "static_size.unique.StaticUnique": "size ndim allow_empty",
    "static_size.window_reduce.WindowSum": "window spread",
    "static_size.window_reduce.WindowMax": "window",
    "static_size.window_reduce.MatchedWindowSum": "window spread",
    "stretched_elemwise.StretchedElemwise": "scalar_op inputs outputs given_axes",
    "trace_time.TraceTime": "graph",
    "watched.ReportStretch": "alarm",
}

#: The same for the Ops of later releases, by their whole paths.
LATER_OPS = {
    "accelerate.op.VectorLoop": "program shapes reused",
    "accelerate.op.KnownShape": "shape",
    "accelerate.matrices.op.MatrixLoop": "blockwise",
    "batching.ops.shared_dot.SharedDot": "",
    "ops.trace_time.SlicePositions": "step",
    "ops.trace_time.WithConstants": "op positions",
}
LATER_OTHERS = ["batching.bodies.Rewritten", "batching.ops.draws.Draws"]
LATER_OTHERS += [
    f"accelerate.program.{name}" for name in ["Program", "Step", "Value", "Element", "Index"]
]

OTHERS = [
    "ops.batching.results.Result",
    "ops.subgraph.Subgraph",
    "ops.watched.Alarm",
    "ops.watched.Record",
    "rewrites.ordering.AssumptionsFirst",
    "specialize.maker.ExplicitMaker",
    "specialize.maker.GuardedFunction",
    "specialize.maker.GuardedMaker",
    "specialize.maker.Recipe",
    "specialize.source.Source",
]


def load(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"pytensor_bcast.{module}"), name)


@pytest.mark.parametrize("path", OPS)
def test_ops_keep_their_paths_and_properties(path):
    assert load(f"ops.{path}").__props__ == tuple(OPS[path].split())


@pytest.mark.parametrize("path", LATER_OPS)
def test_later_ops_keep_their_paths_and_properties(path):
    assert load(path).__props__ == tuple(LATER_OPS[path].split())


@pytest.mark.parametrize("path", OTHERS + LATER_OTHERS)
def test_other_classes_keep_their_paths(path):
    assert isinstance(load(path), type)


@pytest.mark.parametrize(
    "path",
    [
        "batching.ops.draws.Draws",
        "link.jax.linker.JAXLinker",
        "patches.third_party._Declaration",
        "pymc.pickles.Marker",
    ],
)
def test_classes_that_the_first_release_lacked_keep_their_paths(path):
    assert isinstance(load(path), type)


ARCHIVES = sorted((Path(__file__).parent / "pickles").glob("*.zip"))
ONE, THREE, FOUR = [2.0], [3.0, 5.0, 7.0], [2.0, 1.0, 2.0, 4.0]
ROWS = [[1.0, 1.0, 2.0, 3.0], [4.0, 4.0, 4.0, 5.0]]
PRODUCT = (ONE, THREE), [[6, 10, 14], [15]]

#: Arguments in a pattern that the writer never ran, and the results.
CASES = {
    "gradient": PRODUCT,
    "rewritten": ((ONE, THREE), [[2, 2, 2]]),
    "by_hand": ((ONE, THREE), [[2, 2, 2], [15]]),
    "assumptions": ((THREE, THREE), [[9, 25, 49], THREE]),
    "unstretched": ((THREE, ONE), [[6, 10, 14]]),
    "static_sizes": (
        (FOUR,),
        [[0, 2, 3], [1, 2, 4], [2, 2, 1, 1, 2], [0, 1, 2], [3, 0, 1, -1], [4, 4, 4, 0]],
    ),
    "windows": ((FOUR,), [[3, 3, 6], [2, 2, 4], [12, 6, 24, 48], [1, 0, 1, 1]]),
    "batching": (
        (ONE, [4.0, -1.0, 9.0], ROWS),
        [[8, -2, 18], [2, 1, 3], [6, 9], np.reshape(ROWS, (2, 2, 2)), [8]],
    ),
}
FUNCTIONS = {
    **CASES,
    **dict.fromkeys(["used", "general", "guarded_numba", "general_numba"], PRODUCT),
    "general_assumptions": CASES["assumptions"],
    "general_by_hand": CASES["by_hand"],
}


COLUMN = [[1.0], [2.0]]
LATER_CASES = {
    "inner": (([0.0], THREE, COLUMN), [np.multiply(COLUMN, THREE), [[15], [15]], [15]]),
    "mapped": ((THREE, COLUMN), [[[15], [15]]]),
    "vector_loop": ((ONE, THREE), [6 + np.log(105), [3]]),
    "matrix_loop": ((THREE,), [np.reciprocal(THREE)]),
}


def load_stored(version, name):
    """Load a pickle. Any patch release of PyTensor must open those of its minor release."""
    minor = ".".join(pytensor.__version__.split(".")[:2])
    if minor in ("3.1", "3.2"):
        pytest.skip("No stack of CI has this PyTensor.")
    with zipfile.ZipFile(ARCHIVES[0].with_name(f"format{version}-pytensor-{minor}.zip")) as archive:
        return pickle.loads(archive.read(name))


@pytest.fixture(params=[1, 2, 3, 4], ids="format{}".format)
def opened(request):
    return partial(load_stored, request.param)


def assert_gives(function, args, expected):
    for result, wanted in zip(function(*args), expected, strict=True):
        assert_allclose(result, np.array(wanted, result.dtype), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_released_graphs_load_and_broadcast(opened, name):
    assert_gives(pytensor.function(*opened(f"graph_{name}"), mode=PY), *CASES[name])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_released_functions_load_and_broadcast(opened, name):
    assert_gives(opened(f"function_{name}"), *FUNCTIONS[name])


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("name", ["inner", "mapped"])
def test_released_gradients_of_inner_graphs_are_right(version, name):
    graph = load_stored(version, f"graph_{name}")
    assert_gives(pytensor.function(*graph, mode=PY), *LATER_CASES[name])


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("name", ["inner", "vector_loop", "matrix_loop"])
def test_released_functions_with_inner_graphs_or_vector_loops_run(version, name):
    assert_gives(load_stored(version, f"function_{name}"), *LATER_CASES[name])


WAVES = np.sin(np.arange(120.0)).reshape(40, 3)
ACCELERATED = {
    "steps": [(WAVES, WAVES[:4], np.arange(40) % 8 - 4, np.arange(40) % 3)],
    "stretched": [(WAVES, THREE), (WAVES, ONE), (WAVES[:, :1], THREE)],
    "looped": [(WAVES, THREE)],
    "drawn": [(THREE,)],
    "solved": [(WAVES,)],
}


@pytest.mark.parametrize("kind", ["guarded", "general"])
@pytest.mark.parametrize("name", ACCELERATED)
@pytest.mark.parametrize("version", [3, 4])
def test_released_accelerated_functions_match_their_graphs(version, kind, name):
    function = pickle.loads(pickle.dumps(load_stored(version, f"{kind}_{name}"))).copy()
    reference = pytensor.function(*load_stored(version, f"graph_{name}"), mode=PY)
    for args in ACCELERATED[name]:
        for result, wanted in zip(function(*args), reference(*args), strict=True):
            assert_allclose(result, wanted, rtol=1e-10, atol=1e-12, strict=True)


def test_released_vector_loop_checks_its_indices():
    rows, table, i, picked = ACCELERATED["steps"][0]
    function = load_stored(3, "general_steps")
    for args in [(i + 1, picked), (i, picked + 1)]:
        with pytest.raises(IndexError, match="out of bounds"):
            function(rows, table, *args)


def test_released_vector_loop_runs_on_the_python_linker():
    fgraph = load_stored(3, "general_stretched").maker.fgraph
    assert "VectorLoop" in {str(node.op) for node in fgraph.apply_nodes}
    thunk, inputs, outputs = PerformLinker().accept(fgraph).make_thunk()
    inputs[0].data, inputs[1].data = WAVES, np.array(ONE)
    thunk()
    assert_allclose(outputs[0].data, np.tanh(2 * WAVES).sum())


@pytest.mark.parametrize("name", ["gradient", "general"])
def test_released_functions_can_be_copied_and_pickled_again(opened, name):
    function = opened(f"function_{name}")
    for again in (function.copy(), pickle.loads(pickle.dumps(function))):
        assert_gives(again, *PRODUCT)


def test_released_jax_function_runs(opened):
    assert opened("function_general_jax")(ONE, THREE).tolist() == [0, 1, 2, 3]


def test_released_function_applies_its_updates(opened):
    function = opened("function_updates")
    assert [function(v).tolist() for v in (THREE, ONE, ONE)] == [[0], THREE, [5, 7, 9]]


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("gradient", (FOUR, THREE), "`x` has length 4 and `y` has length 3"),
        ("general", (FOUR, THREE), "`x` has length 4 and `y` has length 3"),
        ("assumptions", (ONE, THREE), "assume_same_length"),
        ("general_assumptions", (ONE, ONE), "assume_not_one"),
        ("unstretched", (ONE, THREE), "1 may not stretch to 3"),
        ("watched_raise", (ONE, THREE), "`x` was stretched from length 1 to 3"),
    ],
)
def test_released_functions_raise_on_a_mismatch(opened, name, args, message):
    with pytest.raises(BroadcastError, match=message):
        opened(f"function_{name}")(*args)


def test_released_function_still_warns(opened):
    with pytest.warns(StretchWarning, match="`x` was stretched from length 1 to 3"):
        assert_gives(opened("function_watched_warn"), *PRODUCT)


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.stem)
def test_archives_name_every_class_and_no_absolute_path(path):
    with zipfile.ZipFile(path) as archive:
        opcodes = (
            op for name in archive.namelist() for op in pickletools.genops(archive.read(name))
        )
        strings = {argument for _, argument, _ in opcodes if isinstance(argument, str)}
    if path.name.startswith("format1"):
        assert {name.rpartition(".")[2] for name in [*OPS, *OTHERS]} - strings == set()
    elif path.name.startswith(("format2", "format3")):
        assert {"VectorLoop", "MatrixLoop", "Program"} <= strings
    assert [text for text in strings if re.search(r"(^|[\s\"'=])/\w+/", text)] == []
