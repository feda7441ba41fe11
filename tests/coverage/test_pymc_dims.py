"""`pymc.dims` stays strict, although PyMC lowers its graphs before it compiles them."""

import warnings

import numpy as np
import pytest
import scipy.stats

from tests.modes import LAZY

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Both modules say that they are experimental.
    pm = pytest.importorskip("pymc")
    import pymc.dims as pmd
    import pytensor.xtensor as ptx


@pytest.mark.parametrize("mean", [lambda b, d: b * d, lambda b, d: b.sum() * d / 3])
def test_data_of_length_one_is_refused(mean, specialize):
    with pm.Model(coords={"city": range(3)}) as model:
        data = pm.Data("data", np.full(3, 2.0))
        b = pmd.Normal("b", dims="city")
        observed = ptx.as_xtensor(np.zeros(3), dims=("city",))
        pmd.Normal("y", mean(b, ptx.as_xtensor(data, dims=("city",))), observed=observed)
    logp, dlogp = model.compile_logp(mode=LAZY), model.compile_dlogp(mode=LAZY)
    point = {"b": np.ones(3)}
    np.testing.assert_allclose(logp(point), 3 * scipy.stats.norm.logpdf([1, 2]).sum())
    np.testing.assert_allclose(dlogp(point), [-5, -5, -5])
    data.set_value(np.ones(1))
    for function in (logp, dlogp):
        with pytest.raises(ValueError, match="The dim 'city' must have one length"):
            function(point)


def test_transformed_core_dim_may_be_shorter():
    with pm.Model(coords={"city": range(2), "party": range(3)}) as model:
        ones = ptx.as_xtensor(pm.Data("ones", np.ones((2, 3))), dims=("city", "party"))
        pmd.Dirichlet("share", ones, core_dims="party")
    [value] = model.value_vars
    logp = model.compile_logp(jacobian=False, mode=LAZY)({value.name: np.zeros((2, 2))})
    np.testing.assert_allclose(logp, 2 * np.log(2))
