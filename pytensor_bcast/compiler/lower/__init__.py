"""Lower a PyTensor graph to the IR. Each module here registers the rules for a family of Ops."""
