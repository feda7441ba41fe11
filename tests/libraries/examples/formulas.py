"""Bambi: models from formulas, and their predictions."""

import bambi
import pandas as pd

from tests.libraries.examples import COORDS, COUNTS, GROUP, arrays, noise, posterior
from tests.libraries.registry import model, workflow


def _table(seed=0):
    region = [COORDS["group"][n] for n in GROUP]
    return pd.DataFrame({"y": noise(1), "x": noise(seed), "count": COUNTS, "region": region})


def _built(formula, **options):
    built = bambi.Model(formula, _table(), **options)
    built.build()
    return built


@model
def bambi_hierarchy():
    return _built("y ~ x + (x | region)").backend.model


@model
def bambi_counts():
    return _built("count ~ x * region", family="negativebinomial").backend.model


@model
def bambi_categories():
    return _built("region ~ x", family="categorical").backend.model


@workflow
def bambi_prediction():
    built = _built("y ~ x + (x | region)")
    trace = posterior(built.backend.model)
    found = built.predict(trace, "response", _table(2)[:5], inplace=False, random_seed=1)
    return arrays(found.posterior_predictive)
