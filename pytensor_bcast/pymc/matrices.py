"""The parameters of PyMC's distributions that are covariance, precision or kernel matrices."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

from pymc.distributions import multivariate
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.basic import MvNormalRV

from pytensor_bcast.pymc.axes import PASSING
from pytensor_bcast.pymc.dim_names import ModelAxes, Step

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


def matrix_length(step: Step) -> int | None:
    """Return the length of the support, where a matrix gives it and the mean may be shorter."""
    if isinstance(step.node.op, multivariate.KroneckerNormalRV):
        sizes = [own[-1].length for own in step.inputs[4:]]
        return None if None in sizes else prod(n or 0 for n in sizes)
    return step.inputs[3][-1].length if isinstance(step.node.op, multivariate.CARRV) else None


def feeding(model: ModelAxes, matrices: Iterable[Variable]) -> set[Variable]:
    """Return the variables from which the given matrices are made entry by entry."""
    found = set(matrices)
    for node in (step.node for step in reversed(model.steps)):
        if node.outputs[0] in found and node.outputs[0].type.ndim > 1:
            if isinstance(node.op, (Elemwise, DimShuffle, CAReduce, *PASSING)):
                found.update(node.inputs)
    return found
