"""Every change that we make to PyTensor, PyMC and nutpie: made whole or not at all.

The rows are in `table` and `pymc.table`, and their kinds in `base`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from pytensor_bcast import imports, releases
from pytensor_bcast.patches import provenance, table, third_party
from pytensor_bcast.patches.base import Changes, Patch, Table
from pytensor_bcast.pymc import table as pymc_table
from pytensor_bcast.releases import UnsupportedRelease

TABLE: Table = {**table.TABLE, **pymc_table.TABLE}

_changes = Changes()


def apply(on_failure: Callable[[UnsupportedRelease], object]) -> None:
    """Apply the rows for the modules that are loaded, and the others when theirs are.

    A failure now is raised. A later one goes to `on_failure`, so that the import which met it
    succeeds. Either way, the caller must `revert`.
    """
    with releases.relying_on("pytensor"):
        provenance.mark_untraceable_nodes(_changes)
    apply_table(TABLE, _changes, on_failure)
    third_party.cover_registered(_changes)


def revert() -> None:
    _changes.revert()


def apply_table(
    rows: Table, changes: Changes, on_failure: Callable[[UnsupportedRelease], object]
) -> None:
    """Do as `apply` does, for any table."""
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


def all_rows() -> list[Patch]:
    """Return the rows for every release. This imports PyMC and nutpie."""
    for module in TABLE:
        import_module(module)
    return [row for rows in TABLE.values() for row in rows()]
