"""The folder that leads an audited program's `PYTHONPATH`, so that Python runs `sitecustomize`."""
