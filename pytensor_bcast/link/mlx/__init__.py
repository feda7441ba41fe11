"""MLX implementations of our Ops."""
