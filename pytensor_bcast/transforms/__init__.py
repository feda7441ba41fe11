"""The function transforms that users call: `vmap`, derivatives, `cond`, `while_loop` and scores.

Their Ops and batching rules are in `batching`.
"""

from pytensor_bcast import batching  # noqa: F401 (registers the rules)
