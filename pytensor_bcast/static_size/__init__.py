"""Fixed-size forms of operations whose output length depends on the data, and windows."""

# Imported for what they register. An unpickled Op needs that too, and imports this package.
from pytensor_bcast import link as _link
from pytensor_bcast.static_size.rewrites import windows  # noqa: F401

_link.register(f"{__name__}.link")
