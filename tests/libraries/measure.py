"""Compute a model's density, draws and dependencies, for comparison between processes."""

import numpy as np
import pymc as pm
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model_graph import ModelGraph
from pytensor.graph.rewriting.utils import rewrite_graph


def parents(model):
    """Return the names of the variables that each variable directly depends on."""
    return {name: sorted(found) for name, found in ModelGraph(model).make_compute_graph().items()}


def canonical(model):
    """Rebuild a model from its canonicalised graph, as libraries that transform models do."""
    fgraph, _ = fgraph_from_model(model)
    return model_from_fgraph(rewrite_graph(fgraph, include=("canonicalize",)))


def _point(model):
    """Return a point near the initial one, at which no gradient vanishes by symmetry."""
    rng = np.random.default_rng(0)
    return {
        name: value + rng.uniform(0.05, 0.3, value.shape) if value.dtype.kind == "f" else value
        for name, value in sorted(model.initial_point(0).items())
    }


def _density(model):
    point = _point(model)
    outputs = [model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    logp, gradient = function(point)
    if not np.isfinite([logp, *gradient]).all():
        raise ValueError(f"The example has logp {logp} and gradient {gradient}")
    return point | {"logp": logp, "gradient": gradient}


def _draws(model):
    variables = sorted(model.basic_RVs + model.deterministics, key=lambda each: each.name)
    values = pm.draw(variables, draws=2, random_seed=1)
    return {each.name: value for each, value in zip(variables, values, strict=True)}


def _dependencies(model):
    rebuilt = {f"{name}, rebuilt": found for name, found in parents(canonical(model)).items()}
    return parents(model) | rebuilt


#: Each takes a model, and returns arrays or lists of names in a dict.
MEASURES = {"density": _density, "draws": _draws, "dependencies": _dependencies}
