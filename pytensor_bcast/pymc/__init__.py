"""Changes to PyMC and nutpie. They are made when those are imported, and never import them.

Parameters stretch, and values never do. `ir` and `shapes` keep PyMC's own graph work right when
parameters stretch. The other modules refuse the broadcasts that would make a density wrong.
"""
