import numpy as np
import pytensor
from pytensor.tensor.random.basic import NormalRV


def normal(loc, scale, size=None):
    """A draw, built in a way that no release warns about."""
    rng = pytensor.shared(np.random.default_rng(0))
    return NormalRV().make_node(rng, size, loc, scale).outputs[1]
