"""`explain`: where a graph, a function or a PyMC model may broadcast, and where its time goes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from pytensor_bcast import state
from pytensor_bcast.analysis.findings import FAILS, Finding, distinct
from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.sites import Visit, broadcast_sites
from pytensor_bcast.analysis.values import Known, evaluate, shared_values
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.compat import Function, FunctionMaker, is_pymc_model
from pytensor_bcast.diagnostics.given_values import Given, bind
from pytensor_bcast.diagnostics.length_sources import LengthSources
from pytensor_bcast.diagnostics.model_names import ModelNames
from pytensor_bcast.diagnostics.report import Report
from pytensor_bcast.diagnostics.rows import VariantRow
from pytensor_bcast.diagnostics.verdicts import failed_checks, judge
from pytensor_bcast.specialize.input_assumptions import has_assumption
from pytensor_bcast.specialize.vm import GuardedVM

if TYPE_CHECKING:
    from pymc import Model

_REWRITTEN = "This function no longer has the graph as it was written, so this is the compiled one."
_NOT_ACCELERATED = (
    "`profile=True` needs a PyMC model or an accelerated function. Compile one after "
    "`pytensor_bcast.enable(accelerate=True)`."
)
_OTHER_DATA = "Times are measured on a model's own data. Set them with `pm.set_data`, not `values`."


def explain(
    target: "Variable | Sequence[Variable] | Function | Model",
    values: Given | None = None,
    *,
    show_all: bool = False,
    profile: bool | None = None,
) -> Report:
    """List the places that may broadcast, and say where accelerated code spends its time.

    For an accelerated function, the report also has the nodes that run outside the compiler, the
    compile time, and whether the cache was hit.

    Parameters
    ----------
    target : Variable, sequence of Variables, compiled function or PyMC model
    values : mapping, optional
        From inputs, or their names, to arrays or shapes. A tuple is a shape, and may hold None.
        Shared variables that it leaves out have their current values.
    show_all : bool, default False
        Whether to display the harmless places too, and not only count them. `rows` has them all.
    profile : bool, optional
        Whether to compile and run the target, for its time by variable and by line. A function is
        run on copies of `values` and of its shared variables, if `values` has an array for each
        input. A model's log-density and gradient are run at its initial point. The default is True
        for an accelerated function, and for a model while acceleration is on.

    Returns
    -------
    Report
        Print it, show it in a notebook, or read its `rows`. Rows that stretch come first.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> [row] = explain(x * y).rows
    >>> row["verdict"], row["declaration"]
    ('decided at run time', 'x, y = assume_same_length(x, y, axis=0)')
    >>> [row] = explain(x * y, {x: [2.0], y: (3,)}).rows
    >>> row["verdict"], row["reason"]
    ('stretches for these values', '`x` has length 1 and stretches to 3')
    """
    values = {} if values is None else values
    if not isinstance(values, Mapping):
        raise TypeError(
            f"`values` must map inputs to arrays or shapes, but is a {type(values).__name__}."
        )
    if not isinstance(profile, bool | None):
        raise TypeError(f"`profile` must be True, False or None, not {profile!r}.")
    with state.explicit_graph(False):
        if is_pymc_model(target):
            return _of_model(target, values, show_all, profile)
        # PyMC wraps the functions that it compiles.
        for each in (
            target,
            getattr(target, "f", None),
            getattr(target, "_pytensor_function", None),
        ):
            if isinstance(each, Function):
                return _of_function(each, values, show_all, profile)
        outputs = [target] if isinstance(target, Variable) else target
        if not isinstance(outputs, Sequence) or not all(isinstance(v, Variable) for v in outputs):
            raise TypeError(
                "explain takes a variable, a list of variables, a compiled function or a PyMC "
                f"model, but got a {type(target).__name__}."
            )
        if profile:
            raise ValueError(_NOT_ACCELERATED)
        # As in `eval`, a value may be given for an intermediate variable.
        cuts = [key for key in values if isinstance(key, Variable) and not has_assumption(key)]
        inputs = _inputs(outputs, cuts)
        given = {**shared_values(inputs), **bind(inputs, values)}
        return Report(*_findings(inputs, outputs, given), show_all)


def _inputs(outputs: Sequence[Variable], cuts: Sequence[Variable]) -> list[Variable]:
    reached = set(ancestors(outputs, cuts))
    roots = [*graph_inputs(outputs, cuts), *(cut for cut in cuts if cut in reached)]
    return [v for v in dict.fromkeys(roots) if not isinstance(v, Constant)]


def _findings(
    inputs: Sequence[Variable], outputs: Sequence[Variable], given: Mapping[int, object]
) -> tuple[list[Finding], Known]:
    """Return the rows of a graph, and the lengths that the given inputs decide."""
    scope = analyse(
        inputs, outputs, Analysis(trust_products=True, reads_marks=state.switches.enabled)
    )
    sites = [site for site in broadcast_sites(Visit.walk(scope)) if not site.is_repeat]
    known, sources, names = evaluate(scope, given), LengthSources(), ModelNames(inputs)
    worst: dict[object, Finding] = {}
    for site in sites:  # Those of one term of a log-density fold into one row.
        finding, key = judge(site, known, sources), site.visit.term or site
        if site.visit.term is not None:
            finding.variable, finding.operation = names.term(site.visit), "logp"
        worst[key] = min(worst.get(key, finding), finding, key=lambda each: each.rank)
    return [*distinct(failed_checks(scope, known)), *worst.values()], known


def _of_model(model: "Model", values: Given, show_all: bool, profile: bool | None) -> Report:
    from pytensor_bcast.diagnostics.model_rows import explain_model  # It imports PyMC.

    report = explain_model(model, values, show_all)
    is_wanted = state.switches.accelerate and state.switches.enabled if profile is None else profile
    if is_wanted and model.basic_RVs and all(row["verdict"] != FAILS for row in report.rows):
        from pytensor_bcast.diagnostics.model_costs import model_costs  # It loads the compiler.

        report._add_costs(_OTHER_DATA if values else model_costs(model))
    return report


def _of_function(function: Function, values: Given, show_all: bool, profile: bool | None) -> Report:
    maker, note = function.maker, None
    is_accelerated = hasattr(function.vm, "native")
    if profile and not is_accelerated:
        raise ValueError(_NOT_ACCELERATED)
    if (recipe := getattr(maker, "recipe", None)) is not None:
        inputs, outputs = recipe.source.variables, recipe.source.results
    elif (original := getattr(maker, "original", None)) is not None:
        inputs, outputs = original.graph()
    else:
        inputs, outputs, note = maker.fgraph.inputs, maker.fgraph.outputs, _REWRITTEN
    stored = zip(maker.inputs, function.input_storage, strict=True)
    given = {i: cell.storage[0] for i, (spec, cell) in enumerate(stored) if spec.value is not None}
    # A copy or a pickle has inputs of its own, which the user's variables match by name.
    keys = [spec.variable for spec in maker.inputs]
    names = {v.name for v in keys} - {None}
    values = {
        key.name if isinstance(key, Variable) and key not in keys and key.name in names else key: v
        for key, v in values.items()
    }
    given |= bind(keys, values)
    costs = None
    if is_accelerated:
        from pytensor_bcast.diagnostics.costs import function_costs  # It loads the compiler.

        costs = function_costs(function, outputs, None if profile is False else given)
    report = Report(*_findings(inputs, outputs, given), show_all, _variants(function), note)
    if costs is not None:
        report._add_costs(costs)
    return report


def _variants(function: Function) -> list[VariantRow]:
    built: list[tuple[str, FunctionMaker]] = [("one graph for all inputs", function.maker)]
    if isinstance(vm := function.vm, GuardedVM):
        built = [(vm.recipe.source.describe(v.ones), v.maker) for v in vm.variants]
    return [
        VariantRow(
            description=text,
            nodes=len(its.fgraph.apply_nodes),
            seconds=getattr(its, "seconds", None),
        )
        for text, its in built
    ]
