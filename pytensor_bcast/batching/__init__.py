# Imported for what they register. An unpickled Op needs that too, and imports this package.
from pytensor_bcast import link as _link
from pytensor_bcast.batching import index_rules, inner_rules  # noqa: F401
from pytensor_bcast.batching.rewrites import examplewise, trip_count  # noqa: F401

_link.register(f"{__name__}.link")
