"""`assert_rewrites_equivalent` passes correct graphs, and reports each bug on the right path."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter

import pytensor_bcast
from pytensor_bcast.compat import PortableOp, ifelse
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import LengthCheck
from pytensor_bcast.state import switches
from pytensor_bcast.testing import assert_rewrites_equivalent
from pytensor_bcast.testing.patterns import patterns
from tests.modes import LAZY, NUMBA, PY

x, y, z = pt.dvectors("x", "y", "z")
m = pt.dmatrix("m")


@pytest.fixture(autouse=True)
def _python_only():
    with pytensor.config.change_flags(mode=PY, cxx=""):
        yield


@pytest.fixture
def register():
    """Adds a node rewriter to PyTensor's database for one test."""

    def add(tracks, rewrite, position=0.5):
        rewriter = in2out(node_rewriter(tracks)(rewrite), ignore_newtrees=True)
        optdb.register("planted_fault", rewriter, "fast_run", position=position)

    yield add
    for table in optdb.__db__.values():
        for rewriter in [r for r in table if getattr(r, "name", "") == "planted_fault"]:
            table.remove(rewriter)
    del optdb.__db__["planted_fault"], optdb.__position__["planted_fault"]
    optdb._names.remove("planted_fault")


def failure(*args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assert_rewrites_equivalent(*args, **kwargs)
    return str(caught.value)


def paths_in(message):
    names = ("unrewritten", "general", "specialised", "twin")
    return [name for name in names if f"The {name} graph" in message]


class Square(PortableOp, Op):
    """Computes `x ** 2`. Its gradient is multiplied by `factor`, which makes it wrong unless 1."""

    __props__ = ("factor",)

    def __init__(self, factor=1.0):
        self.factor = factor

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] ** 2)

    def output_shapes(self, node, shapes):
        return shapes

    def pullback(self, inputs, outputs, cotangents):
        return [(2 * self.factor * inputs[0] * cotangents[0]).astype(inputs[0].dtype)]


def _scan():
    start = pt.zeros_like(m[0] * x)
    return pytensor.scan(lambda s, h: pt.tanh(h * x + s), [m], [start], return_updates=False)


SOUND = {
    "cancellation": lambda: ([x, y], x * y / y),
    "several outputs": lambda: ([x, y], [x + y, (x + y).shape, x > y, x, x]),
    "one output from another": lambda: ([x], [e := pt.exp(x), e.sum()]),
    "positive domain": lambda: ([x, y], pt.log(x) * pt.sqrt(y)),
    "product": lambda: ([m, x], m @ x + x),
    "mask": lambda: ([x, y], x[x > 0].sum() * y),
    "write": lambda: ([x, y], x[:].set(y)),
    "static length": lambda: ([x], x * np.arange(5.0)),
    "index": lambda: ([x, i := pt.lvector("i")], x[i] * x),
    "float32": lambda: ([a := pt.fvector("a"), b := pt.fvector("b")], pt.exp(a * b).sum()),
    "scalar": lambda: (s := pt.dscalar("s"), pt.sin(s)),
    "intermediate input": lambda: ([e := pt.exp(x), y], e * y),
    "random": lambda: ([x, y], y + pt.random.utils.RandomStream(0).normal(x)),
}


@pytest.mark.filterwarnings("ignore:.*(RandomStream|default_update)", "ignore:.*return_next_rng")
@pytest.mark.parametrize("graph", SOUND.values(), ids=SOUND)
def test_correct_graphs_pass(graph):
    assert_rewrites_equivalent(*graph(), max_patterns=4)


def test_scan_and_ifelse_pass():
    assert_rewrites_equivalent([m, x], _scan(), max_patterns=2, gradients=False)
    guarded = ifelse(pt.eq(x.shape[0], y.shape[0]), (x * y).sum(), x.sum())
    assert_rewrites_equivalent([x, y], guarded, mode=LAZY, gradients=False)


def test_a_correct_graph_passes_on_numba():
    assert_rewrites_equivalent([x], pt.exp(x), mode=NUMBA, gradients=False, max_patterns=1)


def test_a_non_differentiable_point_passes():
    assert_rewrites_equivalent([x], abs(x) + pt.maximum(x, 0), values=[[0.0, 1.0, -1.0]])


@pytest.mark.parametrize("scale", [2.0, 1 + 1e-4])
def test_catches_a_rewrite_that_is_always_wrong(register, scale):
    register([Square], lambda fgraph, node: [scale * node.inputs[0] ** 2])
    message = failure([x, y], Square()(x) + y)
    assert "every axis at its full length" in message
    assert "differs from the unrewritten graph in output 0" in message
    assert paths_in(message) == ["general", "specialised", "twin"]


def test_tolerance_can_be_widened(register):
    register([Square], lambda fgraph, node: [(1 + 1e-4) * node.inputs[0] ** 2])
    assert_rewrites_equivalent([x], Square()(x), rtol=1e-3)


def test_catches_a_rewrite_that_is_wrong_for_negative_values(register):
    register([pt.abs], lambda fgraph, node: node.inputs)
    assert "differs from the unrewritten graph" in failure([m], abs(m))


def test_catches_a_rewrite_that_is_wrong_only_when_an_operand_stretches(register):
    # A typical bug: the dropped operand may have determined the length of the result.
    register([pytensor_bcast.BroadcastTo], lambda fgraph, node: node.inputs[:1])
    message = failure([x, y], (x + 0 * y).sum())
    assert "pattern: axis 0 of `x` has length 1.\n" in message
    assert paths_in(message) == ["general"]


def test_catches_a_rewrite_that_is_wrong_only_for_declared_ones(register):
    def wrong_if_static(fgraph, node):
        return [node.inputs[0]] if node.inputs[0].type.shape == (1,) else None

    register([Square], wrong_if_static)
    message = failure([x, y, z], x * Square()(y) * z)
    assert message.startswith("Smallest failing pattern: axis 0 of `y` has length 1.\n")
    assert "Shapes: `x` (3,), `y` (1,), `z` (3,)." in message
    assert paths_in(message) == ["specialised", "twin"]


def test_catches_a_bug_that_affects_only_the_general_graph(register):
    register([pytensor_bcast.SumToShape], lambda fgraph, node: [node.inputs[0][: node.inputs[1]]])
    message = failure([x, y], x * y)
    assert "axis 0 of `x` has length 1." in message
    assert "gradient for `x`" in message
    assert paths_in(message) == ["general"]


def test_catches_a_rewrite_that_is_wrong_only_at_length_zero(register):
    def first_element(fgraph, node):
        [v] = node.inputs
        return [v**2 + 1e-30 * v[0]]

    register([Square], first_element)
    message = failure([x], Square()(x))
    assert "axis 0 of `x` has length 0." in message
    assert "raises IndexError where the unrewritten graph returns a result" in message


def test_catches_a_rewrite_that_drops_a_length_check(register):
    def unchecked(fgraph, node):
        return [node.inputs[0]]

    register([Checked, LengthCheck], unchecked)
    message = failure([x, y], pt.broadcast_to(x, y.shape).shape)
    assert "general graph returns a result where the unrewritten graph raises" in message


@pytest.mark.parametrize(
    ("dtype", "factor"), [("float64", 1.0001), ("float64", -1.0), ("float32", 1.05)]
)
def test_catches_a_slightly_wrong_gradient(dtype, factor):
    a, b = pt.vector("a", dtype=dtype), pt.vector("b", dtype=dtype)
    assert_rewrites_equivalent([a, b], a * Square()(b), max_patterns=2)
    wrong = a * Square(factor)(b)
    message = failure([a, b], wrong)
    assert "differs from finite differences in the gradient for `b`" in message
    assert paths_in(message) == ["unrewritten", "general", "specialised", "twin"]
    assert_rewrites_equivalent([a, b], wrong, gradients=False, max_patterns=1)


def test_a_sampled_failure_is_shrunk_to_the_smallest_pattern(register):
    def wrong_if_both_static(fgraph, node):
        return [node.inputs[0]] if node.inputs[0].type.shape == (1, 1) else None

    register([Square], wrong_if_both_static)
    others = [pt.dmatrix() for _ in range(3)]
    message = failure([m, *others], pt.add(Square()(m), *others), max_patterns=4, gradients=False)
    assert "pattern: axis 0 of `m` has length 1, axis 1 of `m` has length 1.\n" in message


def test_patterns_beyond_the_variant_limit_are_still_specialised(register):
    def wrong_if_all_static(fgraph, node):
        return [node.inputs[0]] if node.inputs[0].type.shape == (1, 1, 1, 1) else None

    register([Square], wrong_if_all_static)
    t = pt.dtensor4("t")
    message = failure([t], Square()(t) + np.ones((3, 3, 3, 3)), gradients=False)
    assert paths_in(message) == ["specialised", "twin"]


def test_patterns_are_exhaustive_when_few_and_seeded_when_many():
    axes = [(i, -1) for i in range(12)]
    few = patterns(axes[:3], 8, np.random.default_rng(0))
    assert len({pattern.ones for pattern in few}) == 8
    first, again, other = (patterns(axes, 20, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert len({pattern.ones for pattern in first}) == 20
    assert any(pattern.ones and pattern.zeros for pattern in first)


def test_shared_variables_are_varied_without_being_modified(register):
    register([Square], lambda fgraph, node: node.inputs if node.inputs[0].type.shape[0] else None)
    data = pytensor.shared(np.arange(2.0, 6.0), name="data")
    assert "Shapes: `x` (4,), `data` (1,)." in failure([x, data], x * Square()(data))
    np.testing.assert_array_equal(data.get_value(), np.arange(2.0, 6.0))


def test_global_settings_and_the_graph_are_not_modified():
    out = x * y / y
    before = pytensor.dprint(out, file="str")
    pytensor_bcast.enable(specialize=False)
    pytensor_bcast.disable()
    failure([x, y], Square(2.0)(out))
    assert (switches.enabled, switches.specialize) == (False, False)
    assert pytensor.dprint(out, file="str") == before


@pytest.mark.parametrize(
    ("args", "options", "error", "words"),
    [
        (([x], x + y), {}, ValueError, "depend on `y`. Add it to inputs"),
        (([x, x], x), {}, ValueError, "twice"),
        (([x], []), {}, ValueError, "outputs is empty"),
        (([np.ones(3)], x), {}, TypeError, "inputs must be dense tensor variables"),
        (([x], x), {"max_patterns": 0}, ValueError, "positive integer"),
        (([x, y], x + y), {"values": [[1.0]]}, ValueError, "1 arrays for 2 inputs"),
        (([x], x), {"values": {"x": [1.0]}}, ValueError, "not one of the input variables"),
        (([x], x), {"values": {x: [[1.0]]}}, ValueError, "value for `x` does not fit"),
        (([x], x[7]), {}, ValueError, "Pass arrays that it accepts as `values`"),
        (([x], pt.log(x - 9)), {}, ValueError, "No element of output 0 is finite"),
    ],
)
def test_invalid_arguments_raise(args, options, error, words):
    with pytest.raises(error, match=words):
        assert_rewrites_equivalent(*args, **options)
