"""Our patches to PyTensor, and `apply_table`, which applies a table of them.

The rows are in `table`, and their kinds in `base`. The other modules hold the replacements, each of
which takes what it replaces as its first argument, `stock`. `switch.py` applies the tables.
"""

from collections.abc import Callable
from functools import partial

from pytensor_bcast import imports, releases
from pytensor_bcast.patches.base import Changes, Table
from pytensor_bcast.releases import UnsupportedRelease


def apply_table(
    rows: Table, changes: Changes, on_failure: Callable[[UnsupportedRelease], object]
) -> None:
    """Apply the rows for the modules that are loaded, and the others when theirs are.

    A failure during this call is raised. A later one goes to `on_failure`, so that the import that
    triggered it succeeds. Either way, the caller must revert `changes`.
    """
    # One module's rows may import another's module. Only the outermost call handles a failure.
    depth = 1

    def load(module: str) -> None:
        nonlocal depth
        package = module.partition(".")[0]
        depth += 1
        try:
            with releases.relying_on(package):
                for row in rows[module]():
                    row.apply(changes)
        except UnsupportedRelease as error:
            if depth > 1:
                raise
            on_failure(error)
        else:
            releases.warn_if_unsupported(package)
        finally:
            depth -= 1

    for module in rows:
        changes.on_revert(imports.when_imported(module, partial(load, module)))
    depth = 0
