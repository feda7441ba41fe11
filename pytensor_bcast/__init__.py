"""NumPy's broadcasting for PyTensor lengths that are known only at run time."""

from pytensor_bcast import link

link.register()

__all__: list[str] = []
