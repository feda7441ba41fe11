"""Find the places that may broadcast, and show them to the user: behind `explain` and `watch`."""

from pytensor_bcast import link as _link

_link.register(f"{__name__}.link")
