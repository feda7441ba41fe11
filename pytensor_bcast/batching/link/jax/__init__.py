"""JAX code for the batching Ops."""
