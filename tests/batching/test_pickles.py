"""A fresh process can use the batching Ops that it unpickles."""

import pickle

import pytensor.tensor as pt

from pytensor_bcast import cond, vmap, while_loop
from tests.core.processes import run

SCRIPT = """
    import pickle, sys
    import pytensor.tensor as pt
    from pytensor.compile import optdb
    from pytensor.graph.replace import vectorize_graph

    with open(sys.argv[1], "rb") as file:
        x, branch, loop = pickle.load(file)

    from pytensor.link.jax.dispatch import jax_funcify
    from tests.modes import JAX

    assert "constant_trip_count" in optdb and "prune_examplewise" in optdb["canonicalize"]
    assert {type(branch.owner.op), type(loop.owner.op)} <= set(jax_funcify.registry)
    rows = pt.matrix()
    total = vectorize_graph(branch + loop, {x: rows})
    print(total.eval({rows: [[4.0, -1.0], [-3.0, 9.0]]}, mode=JAX).tolist())
"""


def test_unpickling_registers_rules_rewrites_and_back_ends(tmp_path):
    x = pt.vector("x")
    branch = vmap(lambda v: cond(v > 0, pt.sqrt, pt.neg, v))(x)
    [loop] = while_loop(lambda v: v.max() < 8, lambda v: (2 * v,), (x,), max_steps=5)
    path = tmp_path / "graph.pkl"
    path.write_bytes(pickle.dumps((x, branch, loop)))
    assert run(SCRIPT, path, flags="cxx=") == "[[10.0, -1.0], [0.0, 12.0]]\n"
