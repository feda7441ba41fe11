"""The parameters of PyMC's distributions that are covariance, precision or kernel matrices."""

from collections.abc import Iterable, Iterator, Sequence

from pymc.distributions import multivariate
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.basic import MvNormalRV

from pytensor_bcast.pymc.axes import PASSING
from pytensor_bcast.pymc.dim_names import ModelAxes

#: For each distribution, its last inputs, with the same label on core axes of the same length.
_PARAMETERS: dict[type, Sequence[str]] = {
    MvNormalRV: ("n", "nn"),
    multivariate.MvStudentTRV: ("n", "nn"),
    multivariate.PrecisionMvNormalRV: ("n", "nn"),
    multivariate.MatrixNormalRV: ("mn", "mm", "nn"),
    multivariate.CARRV: ("n", "nn", "", "", ""),
}
#: The distributions whose support is as long as a matrix.
WITH_MATRIX = (
    *_PARAMETERS,
    multivariate.KroneckerNormalRV,
    multivariate.ICARRV,
    multivariate.WishartRV,
)


def matrix_parameters(node: Apply) -> Iterator[tuple[int, str]]:
    """Yield the positions and core labels of a distribution's matrices and of its mean."""
    labels = next((v for cls, v in _PARAMETERS.items() if isinstance(node.op, cls)), ())
    yield from enumerate(labels, len(node.inputs) - len(labels))


def feeding(model: ModelAxes, matrices: Iterable[Variable]) -> set[Variable]:
    """Return the variables from which the given matrices are made entry by entry."""
    found = set(matrices)
    for node in (step.node for step in reversed(model.steps)):
        if node.outputs[0] in found and node.outputs[0].type.ndim > 1:
            if isinstance(node.op, (Elemwise, DimShuffle, CAReduce, *PASSING)):
                found.update(node.inputs)
    return found
