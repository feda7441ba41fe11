"""The compiler behind `accelerate=True`, which turns a whole function into native code.

A graph is lowered to the IR (`lower/`, `ir/`), fused and given memory (`passes/`), emitted as LLVM
text (`llvm/`), and compiled, cached and called (`runtime/`). Nothing here loads before first use.
"""
