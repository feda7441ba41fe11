"""The C++ kernels of the fixed-size Ops."""
