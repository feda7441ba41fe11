"""Compute a call's right results, once the program has ended, and set them beside stock's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.diagnostics.audit.examiner import Examiner
from pytensor_bcast.diagnostics.audit.journal import Rank
from pytensor_bcast.diagnostics.audit.restore import Retaker
from pytensor_bcast.marks import REFUSAL
from pytensor_bcast.ops.lengths import BroadcastError

#: Nothing to compile, and lazy in branches. Before PyTensor 3, the fused reduction is wrong here.
_PYTHON = Mode(
    VMLinker(use_cloop=False, c_thunks=False),
    RewriteDatabaseQuery(include=["fast_run"], exclude=["cxx_only", "local_careduce_fusion"]),
)
_SHOWN = 3


@dataclass
class RecordedCall:
    """Copies of all that went into a call and came out of it."""

    name: str
    examiner: Examiner
    inputs: list[Any]
    #: The outputs and then the updates, each with what to call it.
    results: list[tuple[str, Any]]
    fails: bool


def compare(call: RecordedCall) -> tuple[Rank, list[str]]:
    """Return the report's lines for stock's and the right results. Needs the package enabled."""
    arrays = [i for i, (_, value) in enumerate(call.results) if hasattr(value, "shape")]
    stocks = [
        f"stock's {call.results[i][0]}: {_shown(call.results[i][1])}" for i in arrays[:_SHOWN]
    ]
    if call.fails:
        return Rank.DIFFERS, [*stocks, "right: an error (BroadcastError)"]
    try:
        right = _right_results(call)
    except Exception as error:  # The user's Ops run here. The report gives the reason.
        reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        if REFUSAL in str(error):
            reason = "It needs a gradient that the audit cannot take again."
        elif isinstance(error, BroadcastError):
            return Rank.DIFFERS, [*stocks, f"right: an error ({reason})"]
        return Rank.UNKNOWN, [*stocks, f"The right result was not computed. {reason}"]
    wrong = [i for i in arrays if not _agree(call.results[i][1], right[i])]
    lines = []
    for i in (wrong or arrays)[:_SHOWN]:
        label, value = call.results[i]
        lines += [f"stock's {label}: {_shown(value)}", f"  right {label}: {_shown(right[i])}"]
    if len(wrong) > _SHOWN:
        lines.append(f"{len(wrong)} results differ in all.")
    return (Rank.DIFFERS, lines) if wrong else (Rank.AGREES, [*lines, "The results agree."])


def _right_results(call: RecordedCall) -> Sequence[Any]:
    examiner = call.examiner
    inputs = {v: v.type(v.name) for v in examiner.inputs}
    outputs = Retaker(inputs).restored(examiner.graph, examiner.graph.outputs, {})
    draws = any(isinstance(v.type, RandomType) for v in examiner.inputs[: len(examiner.names)])
    function = pytensor.function(
        list(inputs.values()),
        outputs,
        mode=examiner.mode if draws else _PYTHON,  # Each back end makes its own draws.
        on_unused_input="ignore",
        accept_inplace=True,
        profile=False,
        trust_input=True,
    )
    return function(*call.inputs)


def _dense(value: Any) -> np.ndarray:
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def _agree(stock: object, right: object) -> bool:
    a, b = _dense(stock), _dense(right)
    if a.shape != b.shape or a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    tolerance = float(np.finfo(a.dtype).eps) ** 0.5
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return np.allclose(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _shown(value: object) -> str:
    array = _dense(value)
    text = np.array2string(array, precision=8, separator=", ", threshold=12, edgeitems=3)
    return " ".join(text.split()) + (f" of shape {array.shape}" if array.ndim else "")
