"""Pickles name these classes and hold these properties, so later releases must keep them."""

from importlib import import_module

import pytest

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

OTHERS = [
    "ops.batching.results.Result",
    "ops.subgraph.Subgraph",
    "ops.watched.Alarm",
    "ops.watched.Record",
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


@pytest.mark.parametrize("path", OTHERS)
def test_other_classes_keep_their_paths(path):
    assert isinstance(load(path), type)
