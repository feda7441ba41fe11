"""Name operations, operands and source lines for messages, and tell whose code built a node."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from importlib.util import find_spec
from traceback import walk_stack
from typing import NamedTuple

from pytensor import scalar
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import Alloc, ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.graphs import op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import literal

_PASSES = ("pytensor_bcast/analysis/", "pytensor_bcast/rewrites/", "pytensor/graph/rewriting/")
_GRADIENTS = ("pytensor/gradient.py", "pytensor_bcast/gradient.py")
_DISTRIBUTIONS = ("pymc/distributions/", "pymc/logprob/", "pymc/gp/gp.py")
#: Starts the function name in a trace that is only a label; see `origins`.
LABEL = "work for "
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))

_OPERATIONS: dict[type, str] = {
    Alloc: "broadcast_to",
    BroadcastTo: "broadcast_to",
    scalar.Second: "broadcast_arrays",
    Dot: "matmul",
    SumToShape: "sum_to_shape",
    **dict.fromkeys(compat.INDEX_READS, "indexing"),
}
_INFIX: dict[type, str] = {scalar.Add: "+", scalar.Sub: "-", scalar.Mul: "*", scalar.Pow: "**"}
_INFIX |= {scalar.TrueDiv: "/", scalar.IntDiv: "//", scalar.AND: "&", scalar.OR: "|", Dot: "@"}
_INFIX |= {scalar.LT: "<", scalar.GT: ">", scalar.LE: "<=", scalar.GE: ">="}


class Author(Enum):
    """Whose code built a node."""

    USER = auto()
    #: PyMC's distributions and log-densities, and the likelihoods of its Gaussian processes.
    DISTRIBUTION = auto()
    #: The rest of `pymc.gp`, such as the covariance functions.
    KERNEL = auto()
    #: The rest of PyMC, except for `pymc.math`, which counts as its caller.
    PYMC = auto()
    #: Any other installed package.
    LIBRARY = auto()
    GRADIENT = auto()
    #: The stack trace is missing, or ends inside PyTensor.
    UNKNOWN = auto()

    @property
    def is_pymc(self) -> bool:
        return self in (Author.DISTRIBUTION, Author.KERNEL, Author.PYMC)


class SourceLine(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}' + (f": {self.text}" if self.text else "")


@cache
def _directories() -> dict[str, str]:
    """Return each library's directory. A name cannot tell, as a user's may be called "pymc"."""
    specs = filter(None, map(find_spec, ("pytensor", "pytensor_bcast", "pymc")))
    return {s.name: os.path.join(os.path.dirname(s.origin), "") for s in specs if s.origin}


@cache
def library_path(file: str) -> str | None:
    """Return a path such as "pymc/math.py" for a library's file, and None for the user's."""
    for name, directory in _directories().items():
        if file.startswith(directory):
            return f"{name}/{file.removeprefix(directory).replace(os.sep, '/')}"
    folder, name = os.path.split(file)
    if file.startswith("<frozen") or folder == os.path.dirname(linecache.__file__):
        return name
    return None


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, or to Python."""
    return library_path(file) is not None or file.startswith(_INSTALLED)


def frames(variable: Variable) -> Iterator[SourceLine]:
    """Yield the lines that were running when `variable` was made, innermost first."""
    for stack in getattr(variable.tag, "trace", ()):
        for file, line, name, text in reversed(stack):
            if (library_path(file) or "").startswith(_PASSES) or name.startswith(LABEL):
                break  # The outer lines only show who asked for the pass.
            yield SourceLine(file, line, text or "")


def source_line(variable: Variable) -> SourceLine | None:
    """Return the innermost line of the user's code that was running when `variable` was made."""
    return next((line for line in frames(variable) if library_path(line.file) is None), None)


def author_of(variable: Variable) -> Author:
    """Return whose code built a variable. Its stack trace is the only record of that."""
    paths = {frame.file: library_path(frame.file) for frame in frames(variable)}
    if any(path in _GRADIENTS for path in paths.values()):
        return Author.GRADIENT
    author = Author.UNKNOWN
    for file, path in paths.items():
        if path is None:
            outside = Author.LIBRARY if is_installed(file) else Author.USER
            return outside if author is Author.UNKNOWN else author
        if path.startswith(_DISTRIBUTIONS):
            return Author.DISTRIBUTION
        if path.startswith("pymc/gp/"):
            return Author.KERNEL
        if path.startswith("pymc/") and path != "pymc/math.py":
            author = Author.PYMC
    return author


def calling_line(skip_installed: bool = False) -> SourceLine | None:
    """Return the innermost running line outside PyTensor, PyMC and this package.

    With `skip_installed`, a line outside all installed packages is preferred.
    """
    for frame, line in walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if not (is_installed(file) if skip_installed else library_path(file)):
            return SourceLine(file, line, linecache.getline(file, line, frame.f_globals).strip())
    return calling_line() if skip_installed else None


def _look_up(table: Mapping[type, str], op: object) -> str | None:
    return next((table[cls] for cls in type(op).__mro__ if cls in table), None)


def operation_name(node: Apply) -> str:
    """Return the name by which a user knows a node's operation."""
    op = getattr(node.op, "core_op", node.op)
    if hasattr(op, "set_instead_of_inc"):
        return "set_subtensor" if op.set_instead_of_inc else "inc_subtensor"
    if not isinstance(op, CAReduce):
        op = getattr(op, "scalar_op", op)
    name = _look_up(_OPERATIONS, op) or getattr(op, "name", None)
    return name if isinstance(name, str) and name else type(op).__name__.lower()


def without_new_axes(variable: Variable) -> Variable:
    """Return `x` for an unnamed ``x[:, None]`` or ``x[None]``, and else the variable itself."""
    op = op_of(variable)
    while variable.name is None and isinstance(op, DimShuffle):
        if list(op.shuffle) != list(range(op.input_ndim)):
            break
        variable = variable.owner.inputs[0]
        op = op_of(variable)
    return variable


def is_padding(node: Apply) -> bool:
    """Whether a node only puts axes in front, as PyTensor does to an operand of lower rank."""
    if not isinstance(node.op, DimShuffle):
        return False
    ndim, order = node.inputs[0].type.ndim, list(node.op.new_order)
    return order == ["x"] * (len(order) - ndim) + list(range(ndim))


def operand_name(
    variable: Variable, names: Mapping[Variable, str] | None = None, depth: int = 2
) -> str:
    """Return a variable's name, or a short expression over the named variables behind it."""
    return _expression(variable, names or {}, depth)[0]


def _expression(variable: Variable, names: Mapping[Variable, str], depth: int) -> tuple[str, bool]:
    """Return the text, and whether it needs brackets as part of a longer one."""
    while (name := names.get(variable) or variable.name) is None:
        node = variable.owner
        if node is None:
            if isinstance(variable, Constant):
                if getattr(variable.data, "size", 0) != 1 or not hasattr(variable.data, "flat"):
                    return "<constant>", False
                return str(variable.data.flat[0]).removesuffix(".0"), False
            return "<unnamed>", False
        passes = isinstance(node.op, SpecifyShape | Checked | ScalarFromTensor | BroadcastTo)
        if not passes and not is_padding(node):
            last = depth == 0 and all(v.name or v.owner is None for v in node.inputs)
            return _applied(node, names, depth) if depth > 0 or last else ("...", False)
        variable = node.inputs[0]
    return str(name), False


def _applied(node: Apply, names: Mapping[Variable, str], depth: int) -> tuple[str, bool]:
    def part(value: Variable, depth: int = depth - 1) -> str:
        text, compound = _expression(value, names, depth)
        return f"({text})" if compound else text

    def index(value: object) -> str:
        if isinstance(value, slice):
            bounds = [value.start, value.stop, *([] if value.step is None else [value.step])]
            return ":".join("" if bound is None else index(bound) for bound in bounds)
        return operand_name(value, names, depth - 1) if isinstance(value, Variable) else str(value)

    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, DimShuffle):
        source = op_of(node.inputs[0])
        if op.drop and not op.augment and isinstance(getattr(source, "core_op", source), Dot):
            # PyTensor makes a matrix of a vector operand, and drops that axis from the product.
            operands = map(without_new_axes, node.inputs[0].owner.inputs)
            return " @ ".join(map(part, operands)), True
        stacked = isinstance(source, DimShuffle)
        x, order = part(node.inputs[0], depth - stacked), list(op.new_order)
        axes = list(range(node.inputs[0].type.ndim))
        if [axis for axis in order if axis != "x"] == axes:
            return f"{x}[{', '.join('None' if axis == 'x' else ':' for axis in order)}]", False
        if "x" not in order and order == sorted(order):
            return f"{x}.squeeze()", False
        return f"{x}.T" if order == axes[::-1] else f"{x}.dimshuffle({order})", False
    if isinstance(node.op, compat.INDEX_READS):
        with suppress(NotImplementedError):
            indices = Indexing.of(node).keys
            return f"{part(node.inputs[0])}[{', '.join(map(index, indices))}]", False
    symbol = None if isinstance(op, CAReduce) else _look_up(_INFIX, getattr(op, "scalar_op", op))
    if symbol is not None and len(node.inputs) == 2:
        return f" {symbol} ".join(map(part, node.inputs)), True
    shown = [v for v in node.inputs if hasattr(v, "dtype")][:3]
    parts = ", ".join(operand_name(v, names, depth - 1) for v in shown)
    return f"{operation_name(node)}({parts})", False


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c", without repeats."""
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def located(text: str, line: SourceLine | None) -> str:
    """Add a source line to a message template."""
    return text if line is None else f"{text}\n  {literal(str(line))}"
