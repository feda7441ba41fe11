"""Compile LLVM text, cache it, and call it from Python, Numba or a sampler."""
