"""Plain PyTensor. The comment on a line names it in the tests."""

import os
import pickle
import sys

os.environ["PYTENSOR_FLAGS"] = "cxx=,linker=vm,on_unused_input=ignore"

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor import In, function, grad, ifelse, scan, shared
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import jacobian
from pytensor.graph import Op, clone_replace, rewrite_graph
from pytensor.printing import Print

x, y, z = pt.vectors("x", "y", "z")
k = pt.lscalar("k")
X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def show(f, *args, **kwargs):
    try:
        print(f(*args, **kwargs))
    except (ValueError, TypeError, AssertionError) as error:
        print(type(error), error)


class Loud(Op):
    itypes, otypes = [pt.dvector], [pt.dvector]

    def perform(self, node, inputs, outputs):
        print("performed")
        outputs[0][0] = inputs[0].copy()


f = function([x, y], x * y / y)  # dropped
for arguments in [(Y, Y), (X, Y), ([2.0], [3.0, 5.0]), (Y, Y), (X,), ("text", Y)]:
    show(f, *arguments)
show(function([x, y], x + y - y), [1.0, 2.0], y=Y)  # mismatch
show(function([x, y], x * y), X, Y)  # raises
show(function([x, y], x * y / y), Y, Y)  # equal
show(function([x, y], x * y / y), X, X)  # ones
show(function([x, y], pt.specify_broadcastable(x, 0) * y), X, Y)  # declared
show((x * y / y).eval, {x: X, y: Y})  # eval
show(function([x, y], x * y / y, trust_input=True), X, Y)  # trusted
show(function([x], x * y / y, givens={y: shared(Y, shape=(None,))}), x=X)  # givens
show(function([x, y], x * y / y).copy(), X, Y)  # copy
show(function([In(x, mutable=True), y], pt.exp(x * y / y)), X.copy(), Y)  # overwritten
show(function([x, y], Print("seen")(x) * y / y), X, Y)  # printed
show(function([x, y], rewrite_graph(pt.exp(x * y / y))), X, Y)  # rewritten
show(function([x, k, y], x[:k] * y / y), Y, 1, Y)  # sliced
show(function([x, y], OpFromGraph([x, y], [x * y / y])(x, y)), X, Y)  # inner

w = shared(X.copy(), "w")
show(function([y], updates={w: w * y / y + 1}), Y)  # update
print(w.get_value())
rng = shared(np.random.default_rng(1))
next_rng, draw = pt.random.normal(x, y, rng=rng).owner.outputs  # draw
f = function([x, y], draw, updates={rng: next_rng})
print(f(X, Y), f(X, Y))

cost = (x * y).sum()  # gradient
show(function([x, y], grad(cost, x)), X, Y)
cost = (x**2 * y).sum()  # second
show(function([x, y], grad(grad(cost, x).sum(), x)), X, Y)
cost = (x * y).sum()  # replaced
show(function([z, x], clone_replace(grad(cost, x), {y: pt.tile(x, 3) * z.sum()})), Y, X)
total = x + y  # shared gradient
show(function([x, y, z], grad(None, [y, x], known_grads={total: 2 * z})), X, Y, Y)
vector = (x * y).sum() * np.array([1.0, 2.0])  # jacobian
show(function([x, y], jacobian(vector, x, vectorize=True)), X, Y)
stored = pickle.dumps([x, y, grad((x * y).sum(), x)])  # unpickled
*inputs, gradient = pickle.loads(stored)
show(function(inputs, gradient), X, Y)
print(b"pytensor_bcast." in stored)

show(function([k, x, y], ifelse(k > 0, x * y / y, x)), 0, X, Y)  # untaken
cost = ifelse(k > 0, (x * y).sum(), x.sum())  # untaken but differentiated
show(function([k, x, y], grad(cost, x)), 0, X, Y)
cost = ifelse(k > 0, (x * y).sum() * k, x.sum())  # untaken and harmless
show(function([k, x, y], grad(cost, x)[0]), 0, X, Y)
f = function([k, x, y], ifelse(k > 0, x * y / y, x))  # taken
print(f(0, X, Y), f(1, X, Y))
f = function([x, y], x[x > 0] * y / y)  # masked
print(f(Y, Y), f([1.0, -1.0, -1.0], Y))
show(function([x, y], x[x > 0] * y / y), Y, Y)  # full mask
show(function([x, y], Loud()(x) * y / y), Y, Y)  # side effect
steps = scan(  # scan
    lambda i, x, y: x * y / y + i,  # scan
    sequences=[pt.arange(2)],
    non_sequences=[x, y],
    return_updates=False,
)
show(function([x, y], steps), X, Y)

print("pytensor_bcast" in sys.modules, pytensor.config.cxx)
