"""Fit Rubin's eight schools twice with one model: a mean for each school, then one for all.

The second fit has a `group` coord of length 1, which PyMC alone cannot broadcast over the schools.
Under the flat prior both posteriors have a closed form, which the script checks.
"""

import sys

import numpy as np
import pymc as pm

import pytensor_bcast  # noqa: F401

SCHOOLS = list("ABCDEFGH")
EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])

#: How far an estimate may be from the closed form, in posterior standard deviations.
TOLERANCE = 0.15


def build_model() -> pm.Model:
    with pm.Model(coords={"school": SCHOOLS, "group": SCHOOLS}) as model:
        effect = pm.Data("effect", EFFECTS, dims="school")
        error = pm.Data("error", ERRORS, dims="school")
        theta = pm.Flat("theta", dims="group")
        pm.Normal("y", mu=theta, sigma=error, observed=effect, dims="school")
    return model


def fit(model: pm.Model, groups: list[str], mean: np.ndarray, sd: np.ndarray) -> bool:
    """Sample with the given groups, print the result, and say if it matches the closed form."""
    model.set_dim("group", len(groups), coord_values=groups)
    trace = pm.sample(
        draws=2000,
        tune=500,
        chains=2,
        cores=1,
        nuts_sampler="pymc",
        random_seed=8,
        progressbar=False,
        model=model,
    )
    theta = trace.posterior["theta"]
    found_mean, found_sd = theta.mean(("chain", "draw")).values, theta.std(("chain", "draw")).values
    print(f"\n{'group':<8}{'mean':>8}{'exact':>8}{'sd':>8}{'exact':>8}")
    for group, *numbers in zip(groups, found_mean, mean, found_sd, sd, strict=True):
        print(f"{group:<8}" + "".join(f"{number:8.2f}" for number in numbers))
    return bool(np.all(np.abs([found_mean - mean, found_sd - sd]) < TOLERANCE * sd))


def main() -> None:
    model = build_model()
    separate = fit(model, SCHOOLS, EFFECTS, ERRORS)

    precision = 1 / ERRORS**2
    mean = np.average(EFFECTS, weights=precision, keepdims=True)
    pooled = fit(model, ["all"], mean, precision.sum(keepdims=True) ** -0.5)

    if not (separate and pooled):
        sys.exit("A fit does not agree with the closed form.")
    print("\nBoth fits agree with the closed form.")


if __name__ == "__main__":
    main()
