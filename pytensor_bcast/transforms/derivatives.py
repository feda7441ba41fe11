"""`grad`, `value_and_grad`, `jacrev`, `jacfwd` and `hessian`, with JAX's conventions."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, overload

from pytensor.graph.basic import Variable
from pytensor.tensor.type import float_dtypes

from pytensor_bcast.graphs import rebuild
from pytensor_bcast.transforms import jacobians, named_grad, trees
from pytensor_bcast.transforms.tracing import Trace, as_variable, is_integer
from pytensor_bcast.transforms.trees import Tree
from pytensor_bcast.transforms.xtensors import dims_of, is_named, named, unnamed

AnyFunction: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


def _as_real(value: object, what: str, advice: str) -> Variable:
    """Return `value` as a plain tensor of floats, or raise with `advice`."""
    variable = as_variable(unnamed(value) if isinstance(value, Variable) else value, what)
    if (dtype := getattr(variable.type, "dtype", variable.type)) not in float_dtypes:
        raise TypeError(f"{what} must be of a real floating-point type, not {dtype}. {advice}")
    return variable


class _TracedCall:
    """One call of a function, on placeholders for the arguments that it is differentiated for.

    Nothing else reads a placeholder, so its derivative excludes every other use of the argument.
    A copy of the argument would not do: it is lost if the function clones or rewrites its graph.
    """

    def __init__(
        self,
        name: str,
        fn: AnyFunction,
        argnums: Argnums,
        has_aux: bool,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.name, self.has_aux = name, has_aux
        self.values: dict[Variable, Variable] = {}
        args = list(args)
        positions = self._positions(argnums, len(args))
        for i in positions:
            found = trees.flatten(args[i], f"argument {i}")
            args[i] = trees.unflatten(args[i], [self._placeholder(*leaf) for leaf in found])
        #: The placeholders, in the structure that a gradient has.
        self.wrt = (
            tuple(args[i] for i in positions) if isinstance(argnums, Sequence) else args[argnums]
        )
        self.inputs = list(self.values)

        self.trace = Trace(fn, *args, **kwargs)
        result = self.trace.result
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"{name}: with has_aux, fn must return a pair (result, aux), but what it returns "
                f"has {trees.describe(result)}."
            )
        #: What is differentiated.
        self.result = result[0] if has_aux else result
        advice = "Cast it, or return it as auxiliary data with has_aux=True."
        self.outputs = [
            _as_real(value, f"{name}: {path}", advice)
            for path, value in trees.flatten(self.result, "the result")
        ]

    def _positions(self, argnums: Argnums, count: int) -> list[int]:
        numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
        if not all(-count <= number < count for number in numbers):
            raise TypeError(
                f"{self.name}: argnums is {argnums}, but the call has {count} positional "
                "arguments. Pass by position those to differentiate for."
            )
        positions = [number % count for number in numbers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"{self.name}: argnums names an argument twice: {argnums}.")
        return positions

    def _placeholder(self, path: str, value: Any) -> Variable:
        advice = "Pass a float, as in 2.0 or x.astype('floatX'), or leave it out of argnums."
        variable = _as_real(value, f"{self.name}: {path}", advice)
        own = variable.type(variable.name)
        self.values[own] = variable
        return named(own, dims_of(value)) if is_named(value) else own

    def finish(self, derivative: object) -> tuple[Any, Any, Any]:
        """Substitute the arguments for their placeholders. Returns `(result, derivative, aux)`."""
        returned = trees.leaves(self.trace.result)
        returned[: len(self.outputs)] = self.outputs
        returned, derivative = self.trace.replace_in(
            (returned, derivative), lambda variables: rebuild(variables, self.values)
        )
        result = trees.unflatten(self.trace.result, map(named, returned, self.trace.dims))
        return (result[0], derivative, result[1]) if self.has_aux else (result, derivative, None)


def _gradient(call: _TracedCall) -> Any:
    if not trees.is_leaf(call.result):
        raise TypeError(
            f"{call.name}: fn must return a scalar, but what it returns has "
            f"{trees.describe(call.result)}. To return more, pass has_aux=True, or use jacrev."
        )
    if call.outputs[0].type.ndim:
        shape = str(call.outputs[0].type.shape).replace("None", "?")
        raise TypeError(
            f"{call.name}: fn must return a scalar, not an array of shape {shape}. Sum it, or use "
            "jacrev, or vmap for a gradient per example."
        )
    [slopes] = jacobians.reverse(call.outputs, call.inputs)
    return trees.unflatten(call.wrt, map(named, slopes, map(dims_of, trees.leaves(call.wrt))))


def _nested(blocks: Any, *likes: object) -> Any:
    """Turn nested lists into nested trees, with one level for each structure in `likes`."""
    if not likes:
        return blocks
    return trees.unflatten(likes[0], [_nested(block, *likes[1:]) for block in blocks])


def _transform(
    name: str,
    differentiate: Callable[[_TracedCall], Any],
    fn: AnyFunction,
    argnums: Argnums,
    has_aux: bool,
) -> AnyFunction:
    """Check the options of a transform, and return the transformed function."""
    if not callable(fn):
        raise TypeError(
            f"{name}: fn must be a function, not {fn!r}. Write {name}(fn)(x), where fn builds the "
            "result from x."
        )
    numbers = argnums if isinstance(argnums, Sequence) else [argnums]
    if not numbers or not all(is_integer(n) and not isinstance(n, Variable) for n in numbers):
        raise TypeError(
            f"{name}: argnums must be an int or a tuple of ints, not {argnums!r}. The arguments "
            f"themselves go to the function that is returned: {name}(fn)(x)."
        )

    @wraps(fn, updated=())
    def transformed(*args: object, **kwargs: object) -> Any:
        call = _TracedCall(name, fn, argnums, has_aux, args, kwargs)
        value, derivative, aux = call.finish(differentiate(call))
        if name == "value_and_grad":
            return ((value, aux) if has_aux else value), derivative
        return (derivative, aux) if has_aux else derivative

    return transformed


def _either_form(of_cost: AnyFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Transform a function if the first argument is callable, and else call `of_cost`."""

    def of_function(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
        return _transform(of_cost.__name__, _gradient, fn, argnums, has_aux)

    of_function.__qualname__ = of_cost.__name__  # For Python's errors about the arguments.
    is_function = callable(args[0]) if args else "fn" in kwargs
    return of_function(*args, **kwargs) if is_function else of_cost(*args, **kwargs)


@overload
def grad(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
@overload
def grad(cost: Variable, wrt: Tree[Variable]) -> Any: ...
def grad(*args: Any, **kwargs: Any) -> Any:
    """Differentiate a function, as `grad(fn, argnums=0, has_aux=False)`, or `grad(cost, wrt)`.

    Parameters
    ----------
    fn : callable
        Returns a real scalar.
    argnums : int or tuple of int
        The positional arguments to differentiate for. Each is a float, an array or a variable, or
        nested tuples, lists and dicts of them. The other arguments reach `fn` as they are.
    has_aux : bool
        Whether `fn` returns a pair of the scalar and other data.
    cost : scalar tensor, or xtensor
        Its named dims are examples. Names may be given and dropped anywhere in its graph.
    wrt : variable, or a tuple, list or dict of variables

    Returns
    -------
    callable
        For `fn`. It takes the same arguments, and returns a gradient with the structure, shapes
        and dtypes of the chosen argument, or a tuple of those for a tuple of `argnums`. What `fn`
        ignores gets zeros. With `has_aux` it returns `(gradient, aux)`.
    variable, or a tuple, list or dict of variables
        For `cost`. Each gradient has the dims of `cost`, then the other dims of its variable. A
        dim that both have appears once: it pairs each example's cost with that example's entry. A
        variable that has all the dims of `cost` gets a gradient in its own layout. The gradient
        for a tensor with axes is a tensor, with the dims of `cost` in front.

    Examples
    --------
    >>> slopes = grad(lambda p, x: (p["w"] * x) ** 2)({"w": 3.0, "unused": 1.0}, 2.0)
    >>> slopes["w"].eval(), slopes["unused"].eval()
    (array(24.), array(0.))

    >>> import pytensor.xtensor as ptx
    >>> x, y = ptx.xtensor("x", dims=("example",)), ptx.xtensor("y", dims=())
    >>> grad(x * y**2, y).eval({x: [1.0, 2.0, 3.0], y: 5.0})
    array([10., 20., 30.])
    """
    return _either_form(named_grad.grad, args, kwargs)


@overload
def value_and_grad(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
@overload
def value_and_grad(cost: Variable, wrt: Tree[Variable]) -> tuple[Variable, Any]: ...
def value_and_grad(*args: Any, **kwargs: Any) -> Any:
    """Like either form of `grad`, but give `(value, gradient)`, which share the forward pass.

    With `has_aux`, the result is `((value, aux), gradient)`.

    Examples
    --------
    >>> [result.eval() for result in value_and_grad(lambda x: x**3)(2.0)]
    [array(8.), array(12.)]

    >>> import pytensor.xtensor as ptx
    >>> x = ptx.xtensor("x", dims=("example",))
    >>> [result.eval({x: [1.0, 3.0]}) for result in value_and_grad(x**2, x)]
    [array([1., 9.]), array([2., 6.])]
    """
    return _either_form(named_grad.value_and_grad, args, kwargs)


def jacrev(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Return a function that gives the Jacobian of `fn`, from one batched backward pass.

    The batch has a row for each element of the result, so this suits few outputs.

    Parameters
    ----------
    fn : callable
        Returns real tensors, or nested tuples, lists and dicts of them.
    argnums : int or tuple of int
        The positional arguments to differentiate for, as in `grad`.
    has_aux : bool
        Whether `fn` returns a pair of its result and other data.

    Returns
    -------
    callable
        It returns a tree like the result, with a tree like the argument in place of each leaf.
        Each block has the axes of its result, then those of its argument, whose dtype it has.
        With `has_aux` it returns `(jacobian, aux)`.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x = pt.vector("x")
    >>> jacrev(lambda v: v[1:] * v[0])(x).eval({x: [2.0, 3.0, 5.0]})
    array([[3., 2., 0.],
           [5., 0., 2.]])
    """

    def differentiate(call: _TracedCall) -> Any:
        return _nested(jacobians.reverse(call.outputs, call.inputs), call.result, call.wrt)

    return _transform("jacrev", differentiate, fn, argnums, has_aux)


def jacfwd(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Return a function that gives the Jacobian of `fn`, from one batched forward pass.

    The batch has a row for each element of the arguments, so this suits few inputs. All else is as
    for `jacrev`, except that each block has the dtype of its result.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> jacfwd(lambda t: t ** pt.arange(1, 4))(2.0).eval()
    array([ 1.,  4., 12.])
    """

    def differentiate(call: _TracedCall) -> Any:
        return _nested(jacobians.forward(call.outputs, call.inputs), call.result, call.wrt)

    return _transform("jacfwd", differentiate, fn, argnums, has_aux)


def hessian(fn: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Return a function that gives the second derivatives of `fn`, as `jacfwd(jacrev(fn))` does.

    The parameters are those of `jacrev`. For a scalar function of a dict, `result[a][b]` has the
    axes of entry `a`, then those of entry `b`.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x = pt.vector("x")
    >>> hessian(lambda v: v[0] ** 2 * v[1])(x).eval({x: [2.0, 3.0]})
    array([[6., 4.],
           [4., 0.]])
    """

    def differentiate(call: _TracedCall) -> Any:
        blocks = jacobians.second(call.outputs, call.inputs)
        return _nested(blocks, call.result, call.wrt, call.wrt)

    return _transform("hessian", differentiate, fn, argnums, has_aux)
