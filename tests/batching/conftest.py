import pytensor
import pytest

from tests.modes import C


@pytest.fixture(autouse=True)
def c_compiler_only_where_it_is_tested(request):
    """Turn the C compiler off: Scan and constant folding would use it in any mode, slowly."""
    params = getattr(getattr(request.node, "callspec", None), "params", {})
    with pytensor.config.change_flags(cxx=pytensor.config.cxx if params.get("mode") is C else ""):
        yield
