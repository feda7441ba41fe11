"""Print the attributes and registries of PyTensor and PyMC, to compare two processes.

With `ours`, this package is imported, used and disabled first.
"""

import json
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType

import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import Rewriter
from pytensor.graph.rewriting.db import RewriteDatabase

PY = Mode("py", "fast_run").excluding("cxx_only", "fusion")
LIBRARIES = ("pytensor", "pymc", "nutpie")
x, y = pt.vectors("x", "y")
# Ops and variables that outlive the switch, and may cache what was built under it.
KEPT = {
    "product": x * y,
    "logaddexp": pt.logaddexp(x, y),
    "op_from_graph": pytensor.OpFromGraph([x, y], [x * y])(x, y),
}


def describe(value):
    value = getattr(value, "__func__", getattr(value, "fget", value))
    if isinstance(value, FunctionType):
        code = value.__code__
        inner = [c.co_name for c in code.co_consts if hasattr(c, "co_name")]
        extras = sorted(value.__kwdefaults__ or ()), "__wrapped__" in vars(value)
        return f"{code.co_filename}:{code.co_firstlineno} {inner} {extras}"
    if isinstance(value, partial):
        return f"partial of {describe(value.func)}"
    cls = value if isinstance(value, type) else type(value)
    return f"{cls.__module__}.{cls.__qualname__}"


def insides(path, value):
    yield path, describe(value)
    if isinstance(value, type | RewriteDatabase | Rewriter):
        for name, item in vars(value).items():
            if callable(item) or isinstance(item, property | classmethod):
                yield f"{path}.{name}", describe(item)
    if isinstance(value, RewriteDatabase):
        yield from ((f"{path}[{name}]", "a rewrite") for name in value._names)
    if isinstance(value, FunctionType):
        for cls, item in getattr(value, "registry", {}).items():
            yield f"{path}[{describe(cls)}]", describe(item)


def behaviour():
    for name, out in KEPT.items():
        gradient = pt.grad(out.sum(), x)
        yield f"gradient of {name}", pytensor.dprint(gradient, file="str")
        function = pytensor.function([x, y], [out, gradient], mode=PY)
        # PyTensor 2.38 orders the operands of a shape differently from run to run.
        yield f"function of {name}", sorted(str(n.op) for n in function.maker.fgraph.apply_nodes)
        try:
            yield f"stretched {name}", str(out.eval({x: [1.0], y: [2.0, 3.0]}, mode=PY))
        except ValueError as error:
            yield f"stretched {name}", str(error).splitlines()[0]


def main(ours):
    if ours:
        import pytensor_bcast
    if find_spec("pymc"):
        import_module("pymc.model.transform.optimization")  # We patch it; PyMC 5 loads it late.
        for name in ("pymc.dims", "pymc.sampling.jax", *["nutpie"] * bool(find_spec("nutpie"))):
            import_module(name)
    pytensor.compile.get_mode("DebugMode")
    if ours:
        with pytensor_bcast.watch():
            pytensor.function([x, y], x * y, mode=PY)
        dict(behaviour())
        pytensor_bcast.disable()
    found = dict(behaviour())
    found |= {f"sys.meta_path[{describe(finder)}]": "a finder" for finder in sys.meta_path}
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in LIBRARIES:
            for name, value in vars(module).items():
                if callable(value) or isinstance(value, RewriteDatabase | Rewriter):
                    found.update(insides(f"{module_name}:{name}", value))
    print(json.dumps(found))
