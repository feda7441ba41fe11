"""Compilation modes for tests. `PY` runs every rewrite but compiles nothing, so it is quick."""

import pytest
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker

# Before PyTensor 3, a reduction that is fused with its operand is wrong on the Python linker.
_EXCLUDED = ["cxx_only", "local_careduce_fusion"]
PY = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=["fast_run"], exclude=_EXCLUDED))
#: Like `PY`, but it evaluates only the taken branch of `ifelse`.
LAZY = Mode(linker=VMLinker(use_cloop=False, c_thunks=False), optimizer=PY.provided_optimizer)
UNREWRITTEN = Mode(linker="py", optimizer=None)
C = Mode(linker="cvm", optimizer="fast_run")
NUMBA = get_mode("NUMBA")
JAX = get_mode("JAX")

BACKENDS = {"py": PY, "c": C, "numba": NUMBA, "jax": JAX}

#: Runs a test that takes `mode` once on each back end.
every_backend = pytest.mark.parametrize("mode", BACKENDS.values(), ids=BACKENDS.keys())
