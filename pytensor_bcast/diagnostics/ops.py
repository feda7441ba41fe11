"""`ReportStretch`: the Op through which a function compiled under `watch` warns or raises."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsInt

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op, OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import lscalar
from pytensor.tensor.blockwise import vectorize_node_fallback

from pytensor_bcast.compat import PortableOp
from pytensor_bcast.ops.lengths import BroadcastError, BroadcastLengths, unbatched
from pytensor_bcast.ops.warning import StretchWarning


@dataclass(eq=False)
class Record:
    """The action and the reports so far, which the alarms of one function share."""

    action: str
    registry: dict[Any, Any]
    #: The templates that have been given as warnings. Each stands for one place.
    reported: set[str] = field(default_factory=set)
    #: The latest error, for callers whose compiled code swallows it.
    error: Exception | None = None


@dataclass(eq=False)
class Alarm:
    """Warns or raises when one operand of one site stretches."""

    #: The message, to be formatted with the length that the operand was stretched to.
    template: str
    location: tuple[str, int] | None
    record: Record

    def __call__(self, length: int) -> None:
        record = self.record
        if record.action == "raise":
            record.error = BroadcastError(self.template, length)
            raise BroadcastError(self.template, length)
        if self.template not in record.reported:
            file, line = self.location or ("<unknown>", 0)
            text = self.template.format(length)
            try:
                warnings.warn_explicit(text, StretchWarning, file, line, registry=record.registry)
            except StretchWarning:  # A filter has made it an error.
                record.error = StretchWarning(text)
                raise
            record.reported.add(self.template)


class ReportStretch(PortableOp, Op):
    """`op(n, *others)` warns or raises if `n` is 1 and the others broadcast to another length."""

    __props__ = ("alarm",)

    def __init__(self, alarm: Alarm) -> None:
        self.alarm = alarm

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, *lengths: Variable) -> Apply:
        return Apply(self, list(lengths), [lscalar()])

    def evaluate(self, *lengths: SupportsInt) -> None:
        if int(lengths[0]) == 1:
            result = BroadcastLengths.fold([int(n) for n in lengths])
            if result is not None and result != 1:
                self.alarm(result)

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        self.evaluate(*inputs)
        outputs[0][0] = np.zeros((), "int64")

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False

    def output_shapes(self, node: Apply, input_shapes: object) -> list[tuple[()]]:
        return [()]


@_vectorize_node.register(ReportStretch)
def _vectorize_report(op: ReportStretch, node: Apply, *lengths: Variable) -> Apply:
    if (shared := unbatched(lengths)) is None:
        return vectorize_node_fallback(op, node, *lengths)
    return op.make_node(*shared)
