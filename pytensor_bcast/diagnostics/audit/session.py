"""The state of one audited process: its functions, and the calls that stretched or mismatched."""

import io
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from pytensor.graph.fg import FunctionGraph
from pytensor.tensor import TensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis.describe import calling_line
from pytensor_bcast.analysis.findings import FAILS
from pytensor_bcast.compat import Function
from pytensor_bcast.diagnostics.audit import activation, journal
from pytensor_bcast.diagnostics.audit.comparison import RecordedCall, compare
from pytensor_bcast.diagnostics.audit.examiner import (
    FIRST_CALLS,
    THEN_EVERY,
    Candidates,
    Definition,
    Examiner,
)
from pytensor_bcast.switch import enable

#: A place may give a right value and a wrong gradient, so several functions' calls are kept.
_CALLS_PER_PLACE = 8


class _Thread(threading.local):
    #: Whether the audit itself is running, and whether stock is deriving a graph.
    is_busy = False
    is_deriving = False


thread = _Thread()
#: Keyed by a function's graph, which all the functions of one maker share.
examiners: WeakKeyDictionary[FunctionGraph, Examiner] = WeakKeyDictionary()
#: By the name of a log-density's term, the PyMC variable that was last defined for it.
definitions: dict[str, Definition] = {}

_calls: list[RecordedCall] = []
_numbers = count()
_times_seen: Counter[tuple[object, bool]] = Counter()
_notes: set[str] = set()


def note(text: str) -> None:
    """Add a note to the report, once, on what was not examined."""
    if text not in _notes:
        _notes.add(text)
        journal.write("note", text=text)


@contextmanager
def working() -> Iterator[None]:
    """Run the audit's own code. Any failure becomes a note, as it must not reach the program."""
    was_busy, thread.is_busy = thread.is_busy, True
    try:
        with compat.without_test_values():
            yield
    except Exception as error:
        line = calling_line(skip_installed=True)
        note(f"{line}\n  was not examined, since the audit failed: {error!r}")
    finally:
        thread.is_busy = was_busy
        activation.hide()


@dataclass
class PendingCall:
    """A call that is about to be made, with copies of its inputs: it may overwrite them."""

    examiner: Examiner
    candidates: Candidates
    inputs: list[Any]


def before(
    examiner: Examiner, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> PendingCall | Exception | None:
    """Look at a call's shapes before it runs. Return None if they can hit no site."""
    try:
        candidates = examiner.candidates(function, args, kwargs)
        if not candidates.sites:
            return None
        candidates.calls += 1
        if candidates.calls > FIRST_CALLS and candidates.calls % THEN_EVERY:
            return None
        values = examiner.given(function, args, kwargs)
        inputs = [
            v.type.filter(value, allow_downcast=True) if isinstance(v.type, TensorType) else value
            for v, value in zip(examiner.inputs, values, strict=True)
        ]
        return PendingCall(examiner, candidates, deepcopy(inputs))
    except Exception as error:
        return error  # Most likely the arguments are wrong, and stock raises. If not, `after` does.


def after(pending: PendingCall | Exception, function: Function, returned: Any) -> None:
    """Record the sites that a call has hit, once it has returned without an error."""
    if isinstance(pending, Exception):
        raise pending
    examiner, candidates = pending.examiner, pending.candidates
    if candidates.calls > FIRST_CALLS:
        note(
            f"Where the data decide a length or a branch, the first {FIRST_CALLS} calls with the "
            f"same shapes were examined, and then one in {THEN_EVERY}."
        )
    findings = []
    for each in examiner.confirm(candidates, pending.inputs):
        if isinstance(each, str):
            note(each)
        elif _times_seen[each.cause, each.is_certain] < _CALLS_PER_PLACE:
            _times_seen[each.cause, each.is_certain] += 1
            findings.append(each)
    if findings:
        name, caller = f"{os.getpid()}.{next(_numbers)}", calling_line(skip_installed=True)
        for each in findings:
            fields: dict[str, object] = {"is_untaken": not each.is_certain}
            fields |= {"line": each.line and str(each.line), "caller": caller and str(caller)}
            key = each.cause if each.line or not caller else f"{each.cause}{caller[:2]}"
            journal.write("place", key=key, what=each.problem, call=name, **fields)
        results, fails = (
            _results(function, returned),
            any(each.verdict == FAILS for each in findings),
        )
        _calls.append(RecordedCall(name, examiner, pending.inputs, deepcopy(results), fails))


def _results(function: Function, returned: Any) -> list[tuple[str, object]]:
    if function.unpack_single:
        results = [("result", returned)]
    else:
        outputs = returned.values() if isinstance(returned, dict) else returned or []
        results = [(f"output {i}", value) for i, value in enumerate(outputs)]
    for spec, container in zip(function.maker.inputs, function.input_storage, strict=True):
        if spec.update is not None:
            results.append((f"update of `{spec.variable}`", container.storage[0]))
    return results


def finish() -> None:
    """Compute the right results. Only now may the package be enabled."""
    if not _calls:
        return
    silence = io.StringIO()  # A graph may hold a `Print`.
    with redirect_stdout(silence), redirect_stderr(silence), working():
        warnings.simplefilter("ignore")
        activation.wake()
        enable(specialize=False, accelerate=False)
        for call in _calls:
            rank, lines = compare(call)
            journal.write("comparison", call=call.name, rank=rank, lines=lines)
