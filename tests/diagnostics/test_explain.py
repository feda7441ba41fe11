import itertools
import json
import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op

import pytensor_bcast
from pytensor_bcast import assume_not_one, assume_same_length, explain, watch
from tests.diagnostics.helpers import normal
from tests.modes import PY

FAILS, STRETCHES = "fails for these values", "stretches for these values"
ALWAYS, OPEN, NEVER = "proved to stretch", "decided at run time", "proved not to stretch"


def verdicts(*args):
    return [row["verdict"] for row in explain(*args).rows]


def test_a_row_is_plain_data():
    x, y = pt.vectors("xy")
    out, line = pt.exp(x) * y, sys._getframe().f_lineno
    assert json.loads(json.dumps(explain(out, {x: np.ones(1), "y": (np.int64(3),)}).rows)) == [
        {
            "file": __file__,
            "line": line,
            "code": "out, line = pt.exp(x) * y, sys._getframe().f_lineno",
            "variable": None,
            "operation": "mul",
            "operands": ["exp(x)", "y"],
            "shapes": [[1], [3]],
            "axis": 0,
            "verdict": STRETCHES,
            "stretched": ["exp(x)"],
            "reason": "`exp(x)` has length 1 and stretches to 3",
            "declaration": "x = pt.specify_broadcastable(x, 0)",
        }
    ]


@pytest.mark.parametrize("lengths", list(itertools.product([0, 1, 2], repeat=3)))
def test_verdicts_agree_with_numpy(lengths):
    inputs = pt.vectors("xyz")
    [row] = explain(
        pt.switch(*inputs), {v: (n,) for v, n in zip(inputs, lengths, strict=True)}
    ).rows
    try:
        [result] = np.broadcast_shapes(*((n,) for n in lengths))
    except ValueError:
        assert row["verdict"] == FAILS
    else:
        stretched = [name for name, n in zip("xyz", lengths, strict=True) if n != result]
        assert (row["verdict"], row["stretched"]) == (STRETCHES if stretched else OPEN, stretched)


def test_proofs_and_their_reasons():
    x, y, m = pt.vector("x"), pt.vector("y"), pt.tensor("m", shape=(4, 3))
    one, three = pt.tensor("one", shape=(1,)), pt.tensor("three", shape=(3,))
    for out, verdict, reason in [
        (x * pt.exp(x), NEVER, "same source"),
        (three * np.ones(3), NEVER, "declared as 3"),
        (pt.mul(*assume_same_length(x, y)), NEVER, "assumption"),
        (assume_not_one(x) * three, NEVER, "`x` is assumed not to be 1"),
        (one * y, ALWAYS, "`one` is declared with length 1"),
        (y[:].set(one), ALWAYS, "`one` is declared with length 1"),
        (normal(one, 1.0, size=(3,)), ALWAYS, "stretches to 3"),
        (m + three, ALWAYS, "`three` lacks this axis and stretches to 4"),
        (y[y > 0] * y, OPEN, "only running the graph gives the length of `y[y > 0]`"),
    ]:
        row = explain(out).rows[0]
        assert (row["verdict"], reason in row["reason"]) == (verdict, True), row
    assert verdicts(2 * pt.exp(x) + x.sum()) == []


def test_rows_that_stretch_come_first():
    x, y, z, w = pt.vectors("xyzw")
    outputs = [x + pt.exp(x), x + w, x + pt.ones(1), x + y, x + z]
    values = {x: (3,), y: (1,), z: (2,)}
    assert verdicts(outputs, values) == [FAILS, STRETCHES, ALWAYS, OPEN, NEVER]


DECLARED = [
    "exp(x) * y",
    "(x * y) + z",
    "m + x",
    "m.T * x",
    "x[:, None] * m",
    "x * np.ones(3)",
    "pt.switch(x > 0, y, z)",
    "m[0].set(x)",
    "m[:, 0] * m[0]",
    "normal(x, y, size=(3,))",
    "pytensor.scan(lambda row, v: row * v, sequences=m, non_sequences=x, return_updates=False)",
]


@pytest.mark.parametrize("shapes", [{}, {"x": (1,), "y": (3,), "z": (3,), "m": (3, 3)}])
@pytest.mark.parametrize("code", DECLARED)
def test_the_declaration_settles_the_place(code, shapes):
    names = globals() | {"exp": pt.exp, "m": pt.matrix("m")}
    names |= dict(zip("xyz", pt.vectors("xyz"), strict=True))
    used = compile(code, "<case>", "eval").co_names
    before = explain(eval(code, names), {k: v for k, v in shapes.items() if k in used}).rows
    unsettled = [row for row in before if row["verdict"] in (OPEN, STRETCHES)]
    assert unsettled
    for row in unsettled:
        exec(row["declaration"], names)
    assert set(verdicts(eval(code, names))) <= {ALWAYS, NEVER}


@pytest.mark.parametrize("lengths", list(itertools.product([None, 1, 3], repeat=3)))
@pytest.mark.parametrize("code", ["x * y + z", "x[:, None] * y * z", "normal(x, y, size=z.shape)"])
def test_a_declaration_is_true_for_the_values(code, lengths):
    inputs = pt.vectors("xyz")
    names = globals() | dict(zip("xyz", inputs, strict=True))
    rows = explain(eval(code, names), {v: (n,) for v, n in zip(inputs, lengths, strict=True)}).rows
    for row in rows:
        exec(row["declaration"] or "", names)
    declared = [names[name] for name in "xyz"]
    values = {v: (3 if n is None else n,) for v, n in zip(inputs, lengths, strict=True)}
    assert FAILS not in verdicts(declared, values)
    assert all(v.type.shape[0] in (None, n) for v, n in zip(declared, lengths, strict=True))


def test_unnamed_operands_get_no_declaration():
    x, y = pt.vector("x"), pt.vector()
    assert [row["declaration"] for row in explain([x[x > 0] * x, x * y]).rows] == [None, None]


def test_values_may_be_shared_variables_integers_or_intermediates():
    data, y, n = pytensor.shared(np.ones(1), "data"), pt.vector("y"), pt.lscalar("n")
    assert verdicts(data * y, {y: (3,)}) == [STRETCHES]
    assert verdicts(data * y, {y: (3,), data: (3,)}) == [OPEN]
    data.set_value(np.ones(2))
    assert verdicts(data * y, {y: (3,)}) == [FAILS]
    assert verdicts(y[:n] * y, {y: (3,), n: 1}) == [STRETCHES]
    assert verdicts(y[:n] * y, {y: (None,), n: 1}) == [OPEN]
    picked = y[y > 0]
    assert verdicts(picked * y, {picked: (1,), y: (3,)}) == [STRETCHES]


def test_a_false_assumption_is_shown():
    x, y = assume_same_length(*pt.vectors("xy"))
    row = explain(x * y, {x: (1,), y: (3,)}).rows[0]
    assert row["verdict"] == FAILS
    assert "`x` has length 1 on axis 0 and `y` has length 3" in row["reason"]


def test_gradients_and_inner_graphs_add_no_repeats():
    x, y, u, v = pt.vectors("xyuv")
    out = OpFromGraph([u, v], [u * v])(x, y)
    for cost in (((x * y) ** 2).sum(), (out**2).sum()):
        [row] = explain(pt.grad(cost, [x, y]), {x: (1,), y: (3,)}).rows
        assert (row["verdict"], row["stretched"], row["file"]) == (STRETCHES, ["x"], __file__)


def test_explain_sees_inside_cond_and_while_loop():
    x, y = pt.vectors("xy")
    branch = pytensor_bcast.cond(y[0] > 0, lambda: x * y, lambda: y)
    [loop] = pytensor_bcast.while_loop(lambda s: s[0] < 9, lambda s: (x * s,), (y,), max_steps=5)
    for out in (branch, loop):
        [row] = explain(out, {x: (1,), y: (3,)}).rows
        assert (row["verdict"], row["stretched"], row["file"]) == (STRETCHES, ["x"], __file__)
        assert row["reason"].endswith("if this is evaluated")


def test_nothing_is_run_and_long_graphs_need_no_recursion():
    class Explodes(Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            raise AssertionError("explain ran the graph")

    x, y = pt.dvectors("xy")
    out = Explodes()(x)
    for _ in range(1200):
        out = out + y
    report = explain(out, {x: np.ones(3), y: np.ones(3)})
    assert len(report.rows) == 1200
    assert "1150 more" in str(report)


def test_a_compiled_function_is_explained_with_its_variants(specialize):
    x, y = pt.vector("x"), pytensor.shared(np.ones(3), "y")
    out = pt.exp(x * y / y)
    f = pytensor.function([x], out, mode=PY)
    f([1.0])
    report = explain(f, {x: (1,)})
    assert report.rows == explain(out, {x: (1,)}).rows
    assert len(report.variants) == (2 if specialize else 1)
    assert all(variant["seconds"] > 0 and variant["nodes"] > 0 for variant in report.variants)
    assert ("length 1 for axis 0 of `x`" in str(report)) == specialize
    for other in (f.copy(), pickle.loads(pickle.dumps(f))):
        assert verdicts(other, {x: (1,)})[0] == STRETCHES
    with watch():
        assert explain(pytensor.function([x], out, mode=PY), {x: (1,)}).rows == report.rows


def test_a_static_function_is_explained_as_written():
    x, y = pt.tensor("x", shape=(1,)), pt.tensor("y", shape=(3,))
    out = x * y / y
    rows = explain(pytensor.function([x, y], out, mode=PY)).rows
    assert [(row["operation"], row["verdict"]) for row in rows] == [
        ("mul", ALWAYS),
        ("true_div", NEVER),
    ]


def test_explain_works_while_disabled():
    x, y = pt.vectors("xy")
    pytensor_bcast.disable()
    assert verdicts(x * y, {x: (1,), y: (3,)}) == [STRETCHES]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.cells, self.text, self._classes = set(), [], "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._classes = dict(attributes).get("class", "")

    def handle_data(self, data):
        self.text += data
        if self._classes.startswith("cell") and data.strip():
            self.cells.append((data, self._classes.split()[1]))


def test_shapes_are_drawn_with_stretched_cells_marked():
    m, v = pt.matrix("m"), pt.vector("v")
    cells = Page(explain(m * v, {m: (4, 1), v: (3,)})._repr_html_()).cells
    assert cells[:6] == [
        *[("4", "plain"), ("1→3", "stretched")],
        *[("→4", "stretched"), ("3", "open")],
        *[("4", "plain"), ("3", "plain")],
    ]


def test_names_are_escaped_in_html_and_in_text():
    name = '<script>"&\x1b[2J\n{0}'
    x, y = pt.vector(name), pt.vector("y")
    f = pytensor.function([x, y], x * y, mode=PY)  # <img src=x>
    f([1.0], [1.0, 2.0])
    report = explain(f, {x: (1,), y: (2,)})
    page = Page(report._repr_html_())
    assert not page.tags & {"script", "img"}
    for text in (page.text, str(report)):
        assert r'<script>"&\x1b[2J\n{0}' in text
        assert "\x1b" not in text
    assert report.rows[0]["operands"][0] == name


@pytest.mark.parametrize(
    "values, error, message",
    [
        ({"z": (1,)}, ValueError, "`z`, which is not an input"),
        ({pt.vector("x"): (1,)}, ValueError, "not an input"),
        ({"x": (1, 2)}, ValueError, r"declared with shape \(None,\)"),
        ({"y": [1.0, 2.0]}, ValueError, r"declared with shape \(3,\)"),
        ({"x": 3}, ValueError, "A tuple is read as a shape"),
        ({"x": (2.5,)}, ValueError, "give data as a list"),
        ({"x": (-1,)}, ValueError, "not negative"),
        ({"x": pt.ones(2)}, TypeError, "not a variable"),
        ({0: (1,)}, TypeError, "keys"),
        ([(1,), (3,)], TypeError, "must map inputs"),
    ],
)
def test_explain_rejects_bad_values(values, error, message):
    with pytest.raises(error, match=message):
        explain(pt.vector("x") * pt.tensor("y", shape=(3,)), values)


def test_explain_rejects_bad_targets():
    for target in (np.ones(3), "x", None, [pt.vector(), 1]):
        with pytest.raises(TypeError, match="explain takes"):
            explain(target)
    with pytest.raises(ValueError, match="Several inputs"):
        explain(pt.vector("x") * pt.vector("x"), {"x": (1,)})
