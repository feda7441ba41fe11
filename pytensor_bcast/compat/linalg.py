"""Stock's linear algebra Ops, which PyTensor 3.0 moved to new modules."""

from importlib import import_module
from typing import Any

from pytensor.graph.op import Op

from pytensor_bcast.compat import HAS_PULLBACK


def _op(name: str, home: str, old_home: str = "slinalg") -> Any:
    module = f"linalg.{home}" if HAS_PULLBACK else old_home
    return getattr(import_module(f"pytensor.tensor.{module}"), name)


BlockDiagonal = _op("BlockDiagonal", "constructors")
Cholesky = _op("Cholesky", "decomposition.cholesky")
CholeskySolve = _op("CholeskySolve", "solvers.psd")
Det = _op("Det", "summary", "nlinalg")
Eigh = _op("Eigh", "decomposition.eigen", "nlinalg")
Expm = _op("Expm", "products")
LU = _op("LU", "decomposition.lu")
LUFactor = _op("LUFactor", "decomposition.lu")
MatrixInverse = _op("MatrixInverse", "inverse", "nlinalg")
PivotToPermutations = _op("PivotToPermutations", "decomposition.lu")
QR = _op("QR", "decomposition.qr")
Schur = _op("Schur", "decomposition.schur")
SLogDet = _op("SLogDet", "summary", "nlinalg")
Solve = _op("Solve", "solvers.general")
SolveTriangular = _op("SolveTriangular", "solvers.triangular")
TRSYL = _op("TRSYL", "solvers.linear_control", "_linalg.solve.linear_control")

#: Before 3.0, `eigh` follows NumPy, which raises on non-finite input. Since then it follows SciPy.
EIGH_CHECKS_FINITE = not HAS_PULLBACK
#: Before 3.0, `eigvalsh` runs in Python on every back end, and `eigh` has an Op for its gradient.
EIGVALSH = (_op("Eigvalsh", "decomposition.eigen"),) if HAS_PULLBACK else ()
EIGH_GRAD = () if HAS_PULLBACK else (_op("EighGrad", "", "nlinalg"),)


def eigh_options(op: Op) -> tuple[bool, str]:
    """Return whether an eigensolver reads the lower triangle, and its LAPACK driver."""
    options = vars(op)
    if "UPLO" in options:
        return options["UPLO"] == "L", "evd"
    return options["lower"], options.get("driver", "evr")
