"""Numba code for `ReportStretch`. It enters Python only when something stretches.

The code refers to an alarm by its position in this process's table, so it can be cached.
"""

import threading
from typing import Any, NoReturn

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.diagnostics.ops import Alarm, ReportStretch
from pytensor_bcast.link.numba.errors import emit_failure
from pytensor_bcast.link.numba.source import Compiled, jit
from pytensor_bcast.ops.lengths import BroadcastLengths

# Never emptied: a sampler may hold compiled code after the function has gone.
_ALARMS: list[Alarm] = []


# Holds an alarm's exception while Numba's own error propagates through the compiled callers.
_pending = threading.local()


def sound(position: int, length: int) -> bool:
    """Call an alarm, and return whether it raised."""
    try:
        _ALARMS[position](length)
    except BaseException as error:  # No Python exception can cross compiled code.
        _pending.error = error
        return True
    return False


def _raise_pending() -> NoReturn:
    raise vars(_pending).pop("error")


@intrinsic
def _sound(typing_context: Any, position: Any, length: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        api = context.get_python_api(builder)
        state = api.gil_ensure()
        # Numba has renamed this method.
        load = getattr(api, "import_module", None) or api.import_module_noblock
        module = load(context.insert_const_string(builder.module, __name__))
        numbers = [api.long_from_longlong(arg) for arg in args]
        result = api.call_method(module, "sound", numbers)
        failed = cgutils.is_true(builder, api.object_istrue(result))
        for reference in (module, result, *numbers):
            api.decref(reference)
        api.gil_release(state)
        with builder.if_then(failed, likely=False):
            emit_failure(context, builder, _raise_pending, (), ())
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), codegen


@register_funcify_and_cache_key(ReportStretch)
def _report_stretch(op: ReportStretch, node: Apply, **kwargs: object) -> Compiled:
    if op.alarm not in _ALARMS:
        _ALARMS.append(op.alarm)
    names = [f"n{i}" for i in range(len(node.inputs))]
    lines = ["out, fits = 1, n0.item() == 1"]
    for name in names[1:]:
        lines += [f"n = {name}.item()", f"fits = fits and not ({BroadcastLengths.conflict})"]
        lines += ["out = n if out == 1 else out"]
    lines += ["if fits and out != 1:", f"    sound({_ALARMS.index(op.alarm)}, out)"]
    return jit("report_stretch", names, [*lines, "return np.asarray(0)"], {"sound": _sound})
