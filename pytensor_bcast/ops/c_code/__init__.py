"""The C++ that Ops include in their generated modules, and the version that it is cached under."""

from functools import cache
from hashlib import sha256
from importlib.resources import files

from pytensor.graph.basic import Apply
from pytensor.link.c.op import COp


@cache
def support_source(name: str, package: str = __name__) -> str:
    """Return the text of a header in a package's folder."""
    return files(package).joinpath(f"{name}.hpp").read_text()


class SelfVersionedCOp(COp):
    """A `COp` whose version in PyTensor's compile cache is a digest of the code it generates."""

    def c_code_cache_version_apply(self, node: Apply) -> tuple[object, ...]:
        inputs = [f"in{i}" for i in range(len(node.inputs))]
        outputs = [f"out{i}" for i in range(len(node.outputs))]
        parts = (
            self.c_headers(),
            self.c_support_code(),
            self.c_support_code_apply(node, "node"),
            self.c_code(node, "node", inputs, outputs, {"fail": "fail;", "params": "params"}),
        )
        return (int.from_bytes(sha256(repr(parts).encode()).digest()[:8]),)
