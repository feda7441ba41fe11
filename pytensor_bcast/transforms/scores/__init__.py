"""Per-example gradients of an xtensor cost or of a model, in time linear in their number."""
