"""`vmap`, control flow that batches, and gradients over named axes.

One law holds throughout: a batched function gives exactly the stack of its results on each
example, gradients included.
"""

# Imported for the rules that they register.
from pytensor_bcast.batching import index_rules, inner_rules  # noqa: F401
