"""Example models, written with `dims` and `pm.Data`, and the data that they share."""

import numpy as np
import pymc as pm
import xarray as xr

ROWS = 8
COORDS = {
    "row": range(ROWS),
    "group": ["north", "south", "west"],
    "feature": ["age", "dose"],
    "level": ["low", "mild", "high", "acute"],
}
GROUP = np.arange(ROWS) % 3
COUNTS = np.array([2, 0, 5, 1, 3, 1, 4, 2])


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or ROWS)


def column(name, seed):
    """Create a `pm.Data` with one random number for each row."""
    return pm.Data(name, noise(seed), dims="row")


def posterior(model, draws=4):
    """Return a trace whose posterior group holds prior draws, which are faster to sample."""
    prior = pm.sample_prior_predictive(draws, model=model, random_seed=5).prior
    return xr.DataTree.from_dict({"posterior": prior.to_dataset()})


def arrays(group):
    """Return the variables in a group of a trace."""
    return {name: values.to_numpy() for name, values in group.data_vars.items()}
