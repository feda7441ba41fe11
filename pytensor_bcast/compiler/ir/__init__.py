"""The IR: scalar expressions, views of tensors, and the statements that compute tensors."""
