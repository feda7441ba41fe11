"""When nothing stretches, PyMC and its libraries give bit-identical results with the package.

Three subprocesses run only the selected examples, so `-k NAME` is quick. Do not spread this file
over xdist's workers: each would start all three.
"""

import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

from tests.libraries import registry
from tests.libraries.measure import MEASURES
from tests.libraries.worker import ORDERS

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The libraries warn about experimental and deprecated APIs.
    registry.load()

CASES = [(name, aspect) for name in registry.MODELS for aspect in MEASURES]
CASES += [(name, "results") for name in registry.WORKFLOWS]


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """The results of the selected examples, for each import order."""
    selected = [
        item
        for item in request.session.items
        if "aspect" in item.fixturenames and item.path == request.path
    ]
    names = dict.fromkeys(item.callspec.params["name"] for item in selected)
    folder = tmp_path_factory.mktemp("libraries")
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.libraries.worker", order, folder / order, *names],
            cwd=request.config.rootpath,
            env=os.environ | {"PYTHONHASHSEED": "0"},
        )
        for order in ORDERS
    ]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    return {order: pickle.loads((folder / order).read_bytes()) for order in ORDERS}


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(found[key], expected[key], err_msg=key, strict=True)


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize(("name", "aspect"), CASES)
def test_results_are_bit_identical_to_stock(results, name, aspect, order):
    for each in ("never", order):
        if isinstance(error := results[each][name, aspect], str):
            pytest.fail(f"With the package imported {each}:\n{error}", pytrace=False)
    assert results["never"][name, aspect]
    assert_identical(results[order][name, aspect], results["never"][name, aspect])


@pytest.mark.parametrize(
    "other", [{"x": np.nextafter([1.0], 2)}, {"x": np.ones(1, "float32")}, {"x": 1.0}, {}]
)
def test_comparison_detects_a_different_bit_dtype_shape_or_key(other):
    with pytest.raises(AssertionError):
        assert_identical(other, {"x": np.ones(1)})
