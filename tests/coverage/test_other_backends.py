"""The PyTorch and MLX modes. Each test is skipped unless its library is installed."""

import numpy as np
import pytensor.tensor as pt
import pytest

from tests.coverage.checks import assert_same, compiled

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.mark.parametrize("mode, library", [("PYTORCH", "torch"), ("MLX", "mlx.core")])
def test_values_gradients_and_errors_are_right(mode, library, specialize):
    pytest.importorskip(library)
    x, y = pt.fvectors("x", "y")
    joined = pt.concatenate([x, y]) * pt.concatenate([y, x])
    outputs = [x * y, pt.grad((x * y).sum(), x), joined, y[:].set(x)]
    function = compiled([x, y], outputs, mode)
    one, three = np.float32([2]), np.float32([3, 5, 7])
    for a, gradient in [(three, three), (one, [15])]:
        expected = [a * three, gradient, np.r_[a, three] * np.r_[three, a], np.broadcast_to(a, 3)]
        for result, wanted in zip(function(a, three), expected, strict=True):
            assert_same(np.asarray(result), wanted, mode)
    with pytest.raises(ValueError, match="has length 2"):
        function(three[:2], three)


def test_pytorch_broadcasts_a_data_dependent_length():
    pytest.importorskip("torch")
    y = pt.fvector("y")
    assert_same(compiled([y], y[y > 6] * y, "PYTORCH")(np.float32([3, 5, 7])), [21, 35, 49], None)
