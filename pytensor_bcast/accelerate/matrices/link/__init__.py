"""The code of `MatrixLoop` for each back end."""
