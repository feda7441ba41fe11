import pytest


@pytest.fixture
def compiled_loops(monkeypatch):
    """Records the scalar functions of each vector loop that Numba compiles, in inner graphs too."""
    from pytensor.link.numba.dispatch import basic  # noqa: F401

    from pytensor_bcast.accelerate import op  # noqa: F401
    from pytensor_bcast.accelerate.link.numba import kernel

    seen, cache_key = [], kernel.cache_key

    def record(program, *others):
        seen.extend(step.function for step in program.steps)
        return cache_key(program, *others)

    monkeypatch.setattr(kernel, "cache_key", record)
    return seen
