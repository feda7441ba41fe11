"""The Ops behind `vmap`, `cond` and `while_loop`."""
