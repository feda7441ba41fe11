"""Patches for PyMC and nutpie. They are applied when those are imported, and never import them.

Parameters stretch, and values never do. `table` lists the patches.

- `ir` and `shapes` keep PyMC's own graph rewrites correct when parameters stretch.
- `log_density` adds checks to a log-density, against the broadcasts that would make it wrong.
- `model_axes` follows dims through a model, and `fault_finder` finds its shape errors from them.
- `run_checks` and `stale_data` raise before a sampler starts, and before a function is called.
"""
