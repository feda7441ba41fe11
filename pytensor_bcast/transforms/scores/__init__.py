"""The gradient of each example of a named cost, in time linear in their number."""
