"""Generate the LLVM code of a `VectorLoop`, with explicit vectors."""
