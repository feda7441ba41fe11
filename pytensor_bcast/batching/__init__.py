"""The Ops, batching rules and rewrites behind the functions in `transforms`.

Importing the package registers the Ops' batching rules, rewrites and back ends. Unpickling one of
the Ops imports it too, so a fresh process can compile and vectorize what it has loaded.
"""

from pytensor_bcast import link as _link
from pytensor_bcast.batching import (  # noqa: F401
    control_rules,
    control_scopes,
    draw_rules,
    index_rules,
    inner_rules,
    product_rules,
)
from pytensor_bcast.batching.rewrites import (  # noqa: F401
    callers_mode,
    examplewise,
    identity,
    select,
    shared_dot,
    slogdet,
    trip_count,
)

_link.register(f"{__name__}.link")
