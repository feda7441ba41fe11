"""The patches of PyTensor, PyMC and nutpie in an audited process. They only observe."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from traceback import walk_stack
from types import TracebackType
from typing import Any

import numpy as np
from pytensor.compile.io import In
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType

from pytensor_bcast import compat, state
from pytensor_bcast.analysis.describe import calling_line, library_path
from pytensor_bcast.diagnostics.audit import session
from pytensor_bcast.diagnostics.audit.examiner import Definition, Examiner
from pytensor_bcast.diagnostics.audit.history import (
    Derivation,
    Snapshot,
    is_of_interest,
    variables_in,
    with_variables,
)
from pytensor_bcast.diagnostics.audit.session import examiners, thread, working
from pytensor_bcast.patches.base import Changes, ClassMethod, Derived, Function, Method, Table

#: Code that compiles an inner graph, which is examined as a part of the outer one.
_INNER = (
    "pytensor/link/",
    "pytensor/scan/",
    "pytensor/compile/builders",
    "pytensor/graph/rewriting",
)


def _is_stock() -> bool:
    return not (thread.is_busy or state.switches.enabled or state.is_explicit())


def _compiles_inner_graph() -> bool:
    """Whether an Op is compiling its inner graph. Stock passes no flag, so read the call stack."""
    for frame, _ in walk_stack(sys._getframe()):
        if (path := library_path(frame.f_code.co_filename)) is None or path.startswith(_INNER):
            return path is not None
    return False


def _prepare_fgraph(
    stock: Callable, specs: Sequence[In], outputs: Any, updates: Any, fgraph: Any, *args: Any
) -> None:
    if _is_stock():
        with working():
            if is_of_interest(fgraph.toposort()) and not _compiles_inner_graph():
                names, lines = [spec.name for spec in specs], session.definitions
                examiner = Examiner(names, fgraph.inputs, fgraph.outputs, args[0], lines)
                if examiner.sites:
                    examiners[fgraph] = examiner
    elif not thread.is_busy:
        session.note("What the program compiled with pytensor_bcast enabled needs no audit.")
    stock(specs, outputs, updates, fgraph, *args)


def _observed(stock: Callable) -> Callable:
    @wraps(stock)
    def call(function: compat.Function, /, *args: Any, **kwargs: Any) -> Any:
        examiner, pending = examiners.get(function.maker.fgraph), None
        if examiner is not None and examiner.sites:
            pending = session.before(examiner, function, args, kwargs)
        try:
            returned = stock(function, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = _without_our_frames(error.__traceback__)
            raise
        if pending is not None:
            with working():
                session.after(pending, function, returned)
        return returned

    return call


def _copy(stock: Callable, function: compat.Function, *args: Any, **kwargs: Any) -> Any:
    was_busy, thread.is_busy = thread.is_busy, True  # The copy's graph is rewritten already.
    try:
        new = stock(function, *args, **kwargs)
    finally:
        thread.is_busy = was_busy
    old_graph, new_graph = function.maker.fgraph, new.maker.fgraph
    if old_graph in examiners:
        with working():
            examiners[new_graph] = examiners[old_graph].for_outputs(len(new_graph.outputs))
    return new


def _is_followed(variables: Sequence[Variable]) -> bool:
    """Whether to record what stock is about to derive from these variables."""
    if _is_stock() and not thread.is_deriving:
        with working():
            return is_of_interest(list(toposort(variables)))
    return False


def _deriving(stock: Callable, /, *args: Any, **kwargs: Any) -> Any:
    was_deriving, thread.is_deriving = thread.is_deriving, True
    try:
        return stock(*args, **kwargs)
    finally:
        thread.is_deriving = was_deriving


def _rewrite_graph(stock: Callable, graph: Any, *args: Any, **kwargs: Any) -> Any:
    def outputs(each: object) -> list[Variable]:
        return list(variables_in(each.outputs if isinstance(each, FunctionGraph) else each))

    before = Snapshot(outputs(graph)) if _is_followed(outputs(graph)) else None
    result = _deriving(stock, graph, *args, **kwargs)
    if before is not None:
        with working():
            Derivation(before, Snapshot(outputs(result)), [[v] for v in before.outputs]).record()
    return result


def _derivative(stock: Callable, *args: Any, is_gradient: bool = False, **kwargs: Any) -> Any:
    given = list(variables_in((args, kwargs)))
    result = _deriving(stock, *args, **kwargs)
    if not _is_followed(given):
        return result
    with working():
        # Stock gives `x` and `y` one gradient in `x + y`, but the right ones may differ.
        results: list[Variable] = []
        old = set(toposort(given))
        for v in variables_in(result):
            is_shared = v.owner is not None and (v in results or v.owner in old)
            results.append(v.owner.clone().outputs[v.index] if is_shared else v)
        result = with_variables(result, iter(results))
        for node in set(toposort(results)) - old:
            node.tag.audit_in_derivative = True
        wrt = list(variables_in(kwargs.get("wrt", args[1:2]))) if is_gradient else []
        parts = [[like, *given] for like in (wrt if len(wrt) == len(results) else results)]
        Derivation.of_call(stock, args, kwargs, results, parts).record()
    return result


def _model_terms(stock: Callable, rvs: Sequence[Variable], **kwargs: Any) -> Any:
    terms = _deriving(stock, rvs, **kwargs)
    written = [[v for v in rv.owner.inputs if isinstance(v.type, TensorType)] for rv in rvs]
    if _is_followed(list(variables_in(written))):
        with working():
            from pymc.logprob.basic import transformed_conditional_logp as with_our_checks
            from pymc.logprob.utils import replace_rvs_by_values

            maps = {name: kwargs[name] for name in ("rvs_to_values", "rvs_to_transforms")}
            valued = replace_rvs_by_values(list(variables_in(written)), **maps)
            parameters: Any = with_variables(written, iter(valued))
            parts = [[term, *each] for term, each in zip(terms, parameters, strict=True)]
            Derivation.of_call(with_our_checks, (rvs,), kwargs, terms, parts).record()
    return terms


def _create_value_var(stock: Callable, model: Any, rv_var: Variable, *args: Any, **kw: Any) -> Any:
    value = stock(model, rv_var, *args, **kw)
    # A copy of a model keeps the original's lines. Only the call stack shows that it is a copy.
    if all(frame.f_code.co_name != "model_from_fgraph" for frame, _ in walk_stack(sys._getframe())):
        for name in filter(None, (rv_var.name, value.name)):  # A term is named after either.
            session.definitions[name] = Definition(
                str(rv_var.name), calling_line(skip_installed=True)
            )
    return value


def _make_nutpie_functions(stock: Callable, *args: Any, **kwargs: Any) -> Any:
    made = stock(*args, **kwargs)
    with working():
        for function in (each for each in made if isinstance(each, compat.Function)):
            examiner, origin = examiners.get(function.maker.fgraph), np.zeros(made[0])
            has_updates = any(spec.update is not None for spec in function.maker.inputs)
            if examiner and not has_updates and session.before(examiner, function, [origin], {}):
                with (
                    suppress(Exception),
                    np.errstate(all="ignore"),
                ):  # A call that raises is not audited.
                    function(origin)
    return made


def _path(cls: type, name: str) -> str:
    return f"{cls.__module__}.{cls.__name__}.{name}"


_DERIVATIVE = "The derivative can be taken again under our rules."

TABLE: Table = {
    "pytensor": lambda: [
        ClassMethod(
            _path(compat.FunctionMaker, "prepare_fgraph"),
            _prepare_fgraph,
            "A function's graph is kept before the rewrites drop anything.",
        ),
        Derived(_path(compat.Function, "__call__"), _observed, "Each call's shapes are examined."),
        Method(_path(compat.Function, "copy"), _copy, "A copy is examined as its original is."),
        Function(
            "pytensor.graph.rewriting.utils.rewrite_graph",
            _rewrite_graph,
            "What a rewrite drops before compilation is examined too.",
        ),
        Function("pytensor.gradient.grad", partial(_derivative, is_gradient=True), _DERIVATIVE),
        *(
            Function(f"pytensor.gradient.{name}", _derivative, _DERIVATIVE)
            for name in ("jacobian", "hessian", compat.pushforward.__name__)
        ),
    ],
    "pymc": lambda: [
        Method(
            "pymc.model.core.Model.create_value_var",
            _create_value_var,
            "A place in a log-density is given the line that defines the variable.",
        ),
        Function(
            "pymc.logprob.basic.transformed_conditional_logp",
            _model_terms,
            "What the log-density's rewrites drop from the parameters is examined too.",
        ),
        *(
            Function(f"pymc.pytensorf.{name}", _derivative, _DERIVATIVE)
            for name in ("jacobian1", "hessian_diag1")
        ),
    ],
    "nutpie": lambda: [
        Function(
            "nutpie.compile_pymc._make_functions",
            _make_nutpie_functions,
            "nutpie calls compiled code directly, so a function that may stretch is called once.",
        ),
    ],
}


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        path = library_path(traceback.tb_frame.f_code.co_filename) or ""
        is_patch = path.startswith("pytensor_bcast/patches/base") and not state.switches.enabled
        if not is_patch and not path.startswith("pytensor_bcast/diagnostics/audit/"):
            kept.append(traceback)
        traceback = traceback.tb_next
    for each in reversed(kept):
        each.tb_next, traceback = traceback, each
    return traceback


def _excepthook(stock: Callable, kind: type, error: BaseException, traceback: Any) -> None:
    chain: list[BaseException] = [error]
    for each in chain:
        each.__traceback__ = _without_our_frames(each.__traceback__)
        chain += [e for e in (each.__cause__, each.__context__) if e is not None and e not in chain]
    stock(kind, error, error.__traceback__)


def install(package: str) -> None:
    """Apply a package's patches, for as long as the process lives."""
    with working():
        for row in TABLE[package]():
            row.apply(Changes())
    if package == "pytensor":
        sys.excepthook = partial(_excepthook, sys.excepthook)
