"""Run a program on stock PyTensor, and list the broadcasts that passed without an error.

`command` starts the program in a process of its own, and prints the `report`. In that process
`startup` loads `hooks`, which hand each call of a function to its `examiner`.
"""
