"""`vmap`, control flow that batches, and gradients over named axes.

One law holds throughout: a batched function gives exactly the stack of its results on each
example, gradients included.
"""
