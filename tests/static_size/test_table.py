"""The table of Ops with value-dependent shapes agrees with PyTensor, the docs and `vmap`."""

import re
from importlib import import_module
from pathlib import Path

import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.blockwise import Blockwise

import pytensor_bcast as pb
from pytensor_bcast.static_size.table import TABLE, find_entry, static_size_alternative


def subclasses(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def test_the_docs_list_the_rows_of_the_table():
    text = (Path(__file__).parents[2] / "docs" / "how_to" / "static_size.md").read_text()
    section = text.partition("## Ops whose shape depends on values")[2]
    listed = [line for line in section.splitlines() if line.startswith("| `")]
    assert listed == [f"| `{row.op}` | {row.depends_on} | {row.advice} |" for row in TABLE]


@pytest.mark.filterwarnings("ignore:xtensor module is experimental")
def test_every_row_names_an_op():
    for module in ("sparse", "typed_list", "xtensor.random", "tensor.fourier", "tensor.fft"):
        import_module(f"pytensor.{module}")
    assert {find_entry(cls) for cls in subclasses(Op)} - {None} == set(TABLE)


def test_the_advice_names_public_functions():
    named = {name for row in TABLE for name in re.findall(r"pytensor_bcast\.(\w+)", row.advice)}
    assert named and named <= set(pb.__all__)


def test_blockwise_gets_the_advice_of_its_core_op():
    assert "size=" in static_size_alternative(Blockwise(Nonzero(), signature="(n)->(m)"))
    assert static_size_alternative(pt.add) is None


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda row: pt.nonzero(row)[0], "nonzero(x, size="),
        (pt.unique, "unique(x, size="),
        (lambda row: row[row > 0], "compress("),
        (lambda row: pt.repeat(row, row), "total_repeat_length="),
        (pt.bincount, "bincount(x, length="),
    ],
)
def test_vmap_error_for_a_ragged_result_includes_the_advice(function, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        pb.vmap(function)(pt.lmatrix())
