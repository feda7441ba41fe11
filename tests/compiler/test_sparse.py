"""Sparse products, sums and conversions match their dense forms."""

import sys

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor import sparse
from scipy.sparse import csr_matrix

from tests.compiler.compiling import accelerated, foreign_ops, run_natively

both_formats = pytest.mark.parametrize("layout", ["csr", "csc"])


def example(layout, shape=(7, 11)):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=shape) * (rng.random(shape) < 0.3)
    return csr_matrix(dense).asformat(layout), dense, rng


@both_formats
@pytest.mark.parametrize("is_constant", [True, False])
def test_products_and_sums_with_gradients(layout, is_constant):
    matrix, dense, rng = example(layout)
    given = sparse.matrix(layout, dtype="float64")
    w, v, m = (
        sparse.as_sparse_variable(matrix) if is_constant else given,
        pt.dvector(),
        pt.dmatrix(),
    )
    x, y = rng.normal(size=11), rng.normal(size=(11, 19))
    pairs = [
        (sparse.dot(w, v), dense @ x),
        (product := sparse.structured_dot(w, m), dense @ y),
        (pt.grad((product**2).sum(), m), 2 * dense.T @ dense @ y),
        (sparse.dot(m[:7].T, w), y[:7].T @ dense),
        (sparse.dense_from_sparse(w.T * v[0]), dense.T * x[0]),
        (sparse.sp_sum(w * m[:7, :11], 0), (dense * y[:7, :11]).sum(0)),
        (w + m[:7, :11], dense + y[:7, :11]),
        (sparse.sp_sum(w * v[1]), dense.sum() * x[1]),
        (sparse.dot(sparse.SparseFromDense(layout)(m * (m > 0)).T, v), y.clip(0).T @ x),
        (w.T.shape, (11, 7)),
    ]
    results = run_natively([given, v, m], [out for out, _ in pairs], matrix, x, y)
    for result, (_, expected) in zip(results, pairs, strict=True):
        assert_allclose(result, expected, atol=1e-13)


@both_formats
def test_the_gradient_of_the_entries(layout):
    matrix, _, rng = example(layout)
    values, x = pt.dvector(), rng.normal(size=(11, 3))
    w = sparse.CSM(layout)(values, matrix.indices, matrix.indptr, matrix.shape)
    result = run_natively(
        [values],
        pt.grad((sparse.structured_dot(w, pt.constant(x)) ** 2).sum(), values),
        matrix.data,
    )
    entries = matrix.tocoo()
    assert_allclose(result, (2 * matrix @ x @ x.T)[entries.row, entries.col])


@both_formats
def test_an_input_may_change_be_empty_or_be_invalid(layout):
    w, v = sparse.matrix(layout, dtype="float64"), pt.dvector()
    f = accelerated([w, v], sparse.dot(w, v))
    for shape in [(7, 11), (40, 3), (0, 3), (3, 0)]:
        matrix, dense, _ = example(layout, shape)
        references = sys.getrefcount(matrix.data)
        assert_allclose(f(matrix, np.ones(shape[1])), dense.sum(1), atol=1e-14)
        remaining = sys.getrefcount(matrix.data)
        assert remaining == references
    with pytest.raises(ValueError, match="Dimension mismatch"):
        f(matrix, np.ones(5))
    for name, bad in [("indices", 11), ("indices", -1), ("indptr", 1000)]:
        matrix = example(layout)[0]
        getattr(matrix, name)[-1] = bad
        with pytest.raises(ValueError, match="A sparse matrix has the index"):
            f(matrix, np.ones(11))
    assert not foreign_ops(f)


def test_a_sparse_output_is_a_real_matrix():
    (matrix, dense, _), w, scale = example("csr"), sparse.csr_dmatrix(), pt.dscalar()
    scaled, sums = accelerated([w, scale], [w * scale, sparse.sp_sum(w * scale, 1)])(matrix, 2.0)
    assert_allclose(scaled.toarray(), 2 * dense)
    assert_allclose(sums, 2 * dense.sum(1))
