"""pymc-marketing: a marketing-mix model with its budget optimiser."""

import numpy as np
import pandas as pd
from pymc_marketing.mmm import GeometricAdstock, LogisticSaturation
from pymc_marketing.mmm.mmm import MMM

from tests.libraries.examples import ROWS, noise, posterior
from tests.libraries.registry import model, workflow


def _mix():
    weeks = pd.date_range("2024-01-01", periods=ROWS, freq="W-MON")
    spend = pd.DataFrame({"week": weeks, "radio": np.exp(noise(0)), "print": np.exp(noise(1))})
    mix = MMM(
        date_column="week",
        channel_columns=["radio", "print"],
        target_column="sales",
        adstock=GeometricAdstock(l_max=2),
        saturation=LogisticSaturation(),
    )
    mix.build_model(spend, pd.Series(5 + noise(2), name="sales"))
    return mix


@model
def marketing_mix():
    return _mix().model


@workflow
def budget_allocation():
    mix = _mix()
    mix.idata = posterior(mix.model)
    optimizer = mix.budget_optimizer(start_date="2024-02-26", end_date="2024-03-11")
    budgets, result = optimizer.allocate_budget(total_budget=4.0)
    return {"budgets": budgets.to_numpy(), "response": result.fun}
