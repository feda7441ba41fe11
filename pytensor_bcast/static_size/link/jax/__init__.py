"""JAX code for the fixed-size Ops."""
