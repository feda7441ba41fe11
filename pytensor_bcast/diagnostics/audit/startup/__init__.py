"""This folder is first on an audited program's `PYTHONPATH`, so its `sitecustomize` runs."""
