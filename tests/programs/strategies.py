"""Hypothesis strategies for whole programs.

A program is grown so that NumPy accepts its first call. The other calls have other lengths, so
that they stretch other operands, or fail.
"""

from hypothesis import assume
from hypothesis import strategies as st

from tests.programs.language import FAMILIES, N_BODIES, N_TRANSFORMS, NUMPY, Undefined, nested_step
from tests.programs.program import Call, Program, evaluate, numpy_line

MAX_NDIM, MAX_SIZE = 3, 64
#: A derivative multiplies the size of the graph, and so the time that it takes to compile.
MAX_LINES = {"value": 5, "shape": 5, "gradient": 3, "both": 3, "forward": 3, "second": 2}

_goals = st.sampled_from([*MAX_LINES, "value", "value", "value", "shape", "gradient"])
_lengths = st.sampled_from([3, 2, 3, 2, 3, 2, 4, 1, 0])
_families = st.sampled_from(["elementwise", "cancellation", *FAMILIES])


@st.composite
def _calls(draw, types, stretch, mismatch):
    """Draw a call. Aligned axes share a length, unless they are drawn to be 1 or to mismatch."""
    common = [draw(_lengths)] * MAX_NDIM if draw(st.booleans()) else None
    common = common or [draw(_lengths) for _ in range(MAX_NDIM)]
    for shape in types:
        for axis, static in enumerate(shape, -len(shape)):
            common[axis] = common[axis] if static in (None, 1) else static
    kinds = st.sampled_from(["common"] * 4 + ["one"] * stretch + ["other"] * mismatch)

    def length(axis, static=None):
        if static is not None:
            return static
        kind = draw(kinds)
        return draw(_lengths) if kind == "other" else 1 if kind == "one" else common[axis]

    shapes = tuple(tuple(length(*pair) for pair in enumerate(s, -len(s))) for s in types)
    return Call(shapes, (length(-1), length(-1), length(-1)), draw(st.integers(0, 999)))


@st.composite
def _types(draw):
    static = draw(st.sampled_from([3, 2]))
    axis = st.sampled_from([None] * 8 + [1, static])
    ndims = draw(st.lists(st.sampled_from([1, 2, 1, 2, 1, 2, 3, 0]), min_size=2, max_size=4))
    return tuple(tuple(draw(axis) for _ in range(ndim)) for ndim in ndims)


def _try(step, names, values, indices, max_ndim=MAX_NDIM):
    """Return the value of a step, or None if NumPy rejects it or it is too large."""
    try:
        evaluate(step.requires.format(**names), NUMPY, values, indices)
        value = numpy_line(step.source.format(**names), values, indices)
    except (ValueError, IndexError, TypeError, Undefined):
        return None
    return value if value.ndim <= max_ndim and value.size <= MAX_SIZE else None


@st.composite
def programs(draw):
    goal, types = draw(_goals), draw(_types())
    first = draw(_calls(types, stretch=3, mismatch=0))
    values, indices = first.floats(), first.indices()
    lines, unused = [], set()
    for _ in range(draw(st.integers(MAX_LINES[goal] // 2, MAX_LINES[goal]))):
        family = FAMILIES[draw(_families)]
        steps = st.sampled_from([s for s in family if s.smooth or goal in ("value", "shape")])
        for _attempt in range(4):
            step = draw(steps)
            # Most often a line builds on the last one, and its operands differ.
            order = draw(st.permutations([*range(len(values)), len(values) - 1]))
            operands = {x: n for x, n in zip("abc", order, strict=False) if f"{{{x}}}" in step[0]}
            names = {x: f"v{n}" for x, n in operands.items()}
            # NumPy takes axis 0 or -1 of a scalar in places where PyTensor does not.
            if "axis" in step.source and not values[operands["a"]].ndim:
                continue
            if (value := _try(step, names, values, indices)) is not None:
                unused = unused - set(operands.values()) | {len(values)}
                lines.append(step.source.format(**names))
                values.append(value)
                break
    assume(lines)
    others = [draw(_calls(types, *odds)) for odds in [(0, 0), (2, 0), (1, 3)]]
    return Program(types, tuple(lines), tuple(sorted(unused)), goal, (first, *others))


@st.composite
def nested_programs(draw):
    """Draw one line that nests up to three of `vmap`, `vectorize_graph`, `grad` and Scan."""
    transforms = draw(st.lists(st.integers(0, N_TRANSFORMS - 1), min_size=1, max_size=3))
    step = nested_step(draw(st.integers(0, N_BODIES - 1)), transforms)
    # Finite differences of finite differences are slow, and lose too many digits.
    slopes = step.source.count("slope")
    assume(slopes < 2)
    goals = ["value", "value", "shape"] + ["both"] * (2 if len(transforms) + slopes < 3 else 0)
    goal, axis = draw(st.sampled_from(goals)), st.sampled_from([None] * 8 + [1, 2])
    # Each loop takes an axis from one operand, and the body needs one of each.
    ranks = [1 + step.source.count("(None, 0)") if n else 1 for n in range(2)]
    ranks[0] += sum(map(step.source.count, ["(0, ", "vectorize", "each", "fold"]))
    ranks[1] = ranks[0] if "(0, 0)" in step.source and ranks[0] > ranks[1] else ranks[1]
    assume(max(ranks) <= MAX_NDIM)
    types = tuple(tuple(draw(axis) for _ in range(ndim)) for ndim in ranks)
    first = draw(_calls(types, stretch=3, mismatch=0))
    names = {"a": "v0", "b": "v1"}
    assume(_try(step, names, first.floats(), first.indices(), max_ndim=6) is not None)
    others = [draw(_calls(types, *odds)) for odds in [(0, 0), (2, 0), (1, 3)]]
    return Program(types, (step.source.format(**names),), (2,), goal, (first, *others))
