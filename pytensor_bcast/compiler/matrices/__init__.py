"""Factorisations and solves of batches of matrices, which are an array's last two axes.

`factors` picks one of three forms by size. Tiny matrices run `algorithms` as straight-line steps
that fuse with their neighbours (`unrolled`). Small ones run them as loops, with one matrix or one
right-hand side in each SIMD lane (`looped`). Large ones call `lapack`.
"""
