"""JAX implementations. Lengths are Python ints while tracing, so they are checked there."""
