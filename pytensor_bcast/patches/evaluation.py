"""Give `Variable.eval` a separate cache of functions for each state of the switches."""

from collections.abc import Callable

from pytensor.graph.basic import Variable

from pytensor_bcast import state


def eval_with_own_cache(
    stock: Callable, variable: Variable, /, *args: object, **kwargs: object
) -> object:
    """Evaluate a variable with the cache for the current switches, or for the `watch` block.

    A function that stock cached would go on refusing to broadcast after the import, and one of ours
    would go on broadcasting after `disable()`.
    """
    stocks = vars(variable).get("_fn_cache", {})
    if (watcher := state.watcher.get()) is not None:
        variable._fn_cache = watcher.evaluated.setdefault(variable, {})
    else:  # Inside stock's cache, which pickles leave out.
        variable._fn_cache = stocks.setdefault((__name__, state.switches.specialize), {})
    try:
        return stock(variable, *args, **kwargs)
    finally:
        variable._fn_cache = stocks
