"""Emit the IR as LLVM text."""
