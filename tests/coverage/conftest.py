import pytensor
import pytest

from tests.modes import LAZY


@pytest.fixture(autouse=True)
def _quick_inner_graphs(request):
    """Before 3.4, an inner graph is compiled in the default mode, whatever the outer one's is."""
    mode = request.node.callspec.params.get("mode") if hasattr(request.node, "callspec") else None
    with pytensor.config.change_flags(mode=LAZY if mode in (None, LAZY) else pytensor.config.mode):
        yield
