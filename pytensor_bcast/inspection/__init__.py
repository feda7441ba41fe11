"""Find the places that may broadcast, and show them to the user: behind `explain` and `watch`."""
