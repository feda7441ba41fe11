"""Per-example gradients (scores) of an xtensor cost, in time linear in the number of examples."""
