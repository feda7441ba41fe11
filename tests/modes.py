"""Compilation modes for tests. `PY` runs every rewrite but compiles nothing, so it is quick."""

import pytest
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

PY = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=["fast_run"], exclude=["cxx_only"]))
UNREWRITTEN = Mode(linker="py", optimizer=None)
C = Mode(linker="cvm", optimizer="fast_run")
NUMBA = get_mode("NUMBA")
JAX = get_mode("JAX")

BACKENDS = {"py": PY, "c": C, "numba": NUMBA, "jax": JAX}

#: Runs a test that takes `mode` once on each back end.
every_backend = pytest.mark.parametrize("mode", BACKENDS.values(), ids=BACKENDS.keys())
