"""PyTorch implementations of our Ops."""
