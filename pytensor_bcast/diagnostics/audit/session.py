"""What one audited process has seen: its functions, and the calls that hit a place."""

import io
import linecache
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary

from pytensor.graph.fg import FunctionGraph
from pytensor.tensor import TensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis.describe import SourceLine, calling_line
from pytensor_bcast.compat import Function
from pytensor_bcast.diagnostics.audit import dormant, journal
from pytensor_bcast.diagnostics.audit.comparison import Call, compare
from pytensor_bcast.diagnostics.audit.examiner import (
    FIRST_CALLS,
    THEN_EVERY,
    Definition,
    Examiner,
    Sighting,
    Suspects,
    is_installed,
)
from pytensor_bcast.switch import enable

#: A place may give a right value and a wrong gradient, so several functions' calls are kept.
_CALLS_PER_PLACE = 8


class _Thread(threading.local):
    #: Whether the audit itself is running, and whether stock is deriving a graph.
    is_busy = False
    is_deriving = False


thread = _Thread()
#: By a function's graph, which is the same in all that one maker creates.
examiners: WeakKeyDictionary[FunctionGraph, Examiner] = WeakKeyDictionary()
#: By the name of a log-density's term, the PyMC variable that was last defined for it.
definitions: dict[str, Definition] = {}

_calls: list[Call] = []
_numbers = count()
_sightings: Counter[tuple[str, bool]] = Counter()
_notes: set[str] = set()


def note(text: str) -> None:
    """Have the report say, once, what was not examined."""
    if text not in _notes:
        _notes.add(text)
        journal.write("note", text=text)


def users_line() -> SourceLine | None:
    """Return the innermost line that is running outside installed packages, if any is."""
    for frame, line in walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if not is_installed(file):
            return SourceLine(file, line, linecache.getline(file, line).strip())
    return calling_line()


@contextmanager
def working() -> Iterator[None]:
    """Run the audit's own code, of which a failure must not reach the program."""
    was_busy, thread.is_busy = thread.is_busy, True
    try:
        with compat.without_test_values():
            yield
    except Exception as error:
        note(f"{users_line()}\n  was not examined, since the audit failed: {error!r}")
    finally:
        thread.is_busy = was_busy
        dormant.hide()


@dataclass
class Suspicion:
    """A call that is about to be made, with copies of its inputs: it may overwrite them."""

    examiner: Examiner
    suspects: Suspects
    inputs: list[Any]


def before(
    examiner: Examiner, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Suspicion | Exception | None:
    """Look at a call's shapes. Return None if they clear it."""
    try:
        suspects = examiner.suspects(function, args, kwargs)
        if not suspects.places:
            return None
        suspects.calls += 1
        if suspects.calls > FIRST_CALLS and suspects.calls % THEN_EVERY:
            return None
        values = examiner.given(function, args, kwargs)
        inputs = [
            v.type.filter(value, allow_downcast=True) if isinstance(v.type, TensorType) else value
            for v, value in zip(examiner.inputs, values, strict=True)
        ]
        return Suspicion(examiner, suspects, deepcopy(inputs))
    except Exception as error:
        return error  # Most likely the arguments are wrong, and stock is about to say so.


def after(suspicion: Suspicion | Exception, function: Function, returned: Any) -> None:
    """Write down the places that a call which did not raise has hit."""
    if isinstance(suspicion, Exception):
        raise suspicion
    examiner, suspects = suspicion.examiner, suspicion.suspects
    if suspects.calls > FIRST_CALLS:
        note(
            f"Where the data decide a length or a branch, the first {FIRST_CALLS} calls with the "
            f"same shapes were examined, and then one in {THEN_EVERY}."
        )
    sightings = []
    for each in examiner.confirm(suspects, suspicion.inputs):
        if not isinstance(each, Sighting):
            note(each)
        elif _sightings[each.key, each.is_untaken] < _CALLS_PER_PLACE:
            _sightings[each.key, each.is_untaken] += 1
            sightings.append(each)
    if sightings:
        name, caller = f"{os.getpid()}.{next(_numbers)}", users_line()
        for each in sightings:
            fields: dict[str, object] = {"is_untaken": each.is_untaken}
            fields |= {"line": each.line and str(each.line), "caller": caller and str(caller)}
            key = each.key if each.line or not caller else f"{each.key}{caller[:2]}"
            journal.write("place", key=key, what=each.what, call=name, **fields)
        results, fails = _results(function, returned), any(each.fails for each in sightings)
        _calls.append(Call(name, examiner, suspicion.inputs, deepcopy(results), fails))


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
        dormant.wake()
        enable(specialize=False)
        for call in _calls:
            rank, lines = compare(call)
            journal.write("comparison", call=call.name, rank=rank, lines=lines)
