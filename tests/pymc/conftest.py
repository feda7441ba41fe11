from importlib.util import find_spec

import pytest
from pytensor import config

from tests.modes import LAZY

collect_ignore_glob = [] if find_spec("pymc") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _python_linker():
    """PyMC compiles in the default mode. Tests of a back end name their own."""
    with config.change_flags(mode=LAZY, cxx=""):
        yield
