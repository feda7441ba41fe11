import os

# Tests run side by side, one core each.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")

import pytest  # noqa: E402

import pytensor_bcast  # noqa: E402


@pytest.fixture(autouse=True)
def _enabled_afterwards():
    yield
    pytensor_bcast.enable(specialize=True, accelerate=False)


@pytest.fixture(params=[True, False], ids=["specialised", "general"])
def specialize(request):
    """Runs a test once on each path."""
    pytensor_bcast.enable(specialize=request.param)
    return request.param
