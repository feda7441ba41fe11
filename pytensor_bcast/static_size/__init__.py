"""Fixed-size forms of operations whose output length depends on the data; sliding windows."""

# Register the rewrite and the dispatches here, so that unpickling one of the Ops does so too.
from pytensor_bcast import link as _link
from pytensor_bcast.static_size.rewrites import windows  # noqa: F401

_link.register(f"{__name__}.link")
