"""The lowering rules, one module for each family of Ops. All are imported before first use."""
