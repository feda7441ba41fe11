"""Every change that we make in PyMC and nutpie. The manual's list is generated from it.

The replacements import those packages, so each list of rows is built only once they are loaded.
"""

from functools import partial

from pytensor_bcast.patches.base import (
    Attribute,
    ClassMethod,
    Dispatch,
    Function,
    Method,
    NewAttribute,
    Patch,
    Table,
)
from pytensor_bcast.specialize import hooks

_MIXTURE = "pymc.distributions.mixture"
_LOGPROB = "pymc.logprob.abstract._logprob"
_FORWARD = "pymc.sampling.forward"
_NOT_LOST = "A run whose results could not be stored raises before it starts."
_NOT_STALE = "Forward sampling raises before it stretches stale data or a matrix."


def _pymc() -> list[Patch]:
    from pytensor_bcast.pymc import (
        data_history,
        early_errors,
        error_context,
        ir,
        log_density,
        mixtures,
        model_registry,
        parameter_checks,
        pickles,
        potentials,
        reuse,
        run_checks,
        shapes,
        stale_data,
        stretched_draws,
        value_checks,
    )

    # They stay after `disable()`, as functions that were compiled before it keep broadcasting.
    hooks.monitors[:] = [stale_data.monitor]
    hooks.preparers[:] = [parameter_checks.with_draw_checks]
    return [
        Attribute(
            "pymc.logprob.rewriting.logprob_rewrites_db.seq_rewriter_type",
            ir.LogDensitySequence,
            "The parameters' broadcasts are made explicit before a rewrite can drop one.",
        ),
        Attribute(
            "pymc.initial_point.initial_point_rewrites_db.seq_rewriter_type",
            ir.PlainSequence,
            "The rewrites for initial points run as on stock, in either import order.",
        ),
        Function(
            "pymc.distributions.distribution.create_partial_observed_rv",
            shapes.partial_observed_rv,
            "Imputation indexes the parameters, so they are broadcast first.",
        ),
        *(
            ClassMethod(
                f"{_MIXTURE}.{cls}.rv_op",
                shapes.mixture_rv,
                "A mixture's components may stretch to its weights.",
            )
            for cls in ("Mixture", "_Hurdle")
        ),
        Dispatch(
            _LOGPROB,
            shapes.transformed_density,
            "A Jacobian of zeros is not added, since it may have another shape than the density.",
            on="pymc.logprob.transform_value.TransformedValueRV",
            upstream_bug=True,
        ),
        Function(
            "pymc.pytensorf.resolve_shapes",
            shapes.simplify_shapes,
            "A length is read from a draw's parameters, and never from the draw.",
            since="6.1",
        ),
        Function(
            "pymc.logprob.basic.conditional_logp",
            log_density.conditional_logp,
            "A derived density raises if a draw stretches, or a named dim has two lengths.",
        ),
        *(
            Function(
                f"pymc.logprob.basic.{name}",
                log_density.density,
                "A draw that stretches raises. In a potential, a value that does raises or warns.",
            )
            for name in ("logp", "logcdf", "logccdf")
        ),
        Function(
            "pymc.logprob.basic.icdf",
            stretched_draws.checked_density,
            "A derived quantile function raises if a draw stretches.",
        ),
        Function(
            _LOGPROB,
            log_density.op_density,
            "A square matrix, a vector of weights or a minibatch is never stretched.",
        ),
        Dispatch(
            "pymc.logprob.abstract._logcdf",
            mixtures.density,
            "One weight is never stretched over several components.",
            on=f"{_MIXTURE}._BaseMixtureRV",
        ),
        Method(
            f"{_MIXTURE}.MixtureRV.__init__",
            mixtures.mixture_op,
            "One weight is never stretched over several components in a draw.",
        ),
        Function(
            "pymc.logprob.basic.transformed_conditional_logp",
            value_checks.model_terms,
            "The value of a model's variable is never stretched.",
        ),
        Method(
            "pymc.logprob.transform_value.TransformedValue.make_node",
            value_checks.untransformed_value,
            "An error calls a transformed variable by its own name.",
        ),
        Function(
            "pymc.distributions.distribution.Distribution.__new__",
            error_context.new_variable,
            "The error for a parameter with too many axes names the column that gave it them.",
        ),
        Function(
            "pymc.initial_point.make_initial_point_fn",
            error_context.initial_point_fn,
            "A shape error in an initial point names the model's variable and the user's line.",
        ),
        Method(
            "pymc.model.core.Model.compile_fn",
            error_context.compile_fn,
            "A shape error in a model's function names the variable and the user's line.",
        ),
        Method(
            "pymc.gp.cov.Combination._merge_factors_cov",
            parameter_checks.kernel_factors,
            "A matrix in a sum or a product of kernels is never stretched.",
        ),
        Method(
            "pymc.gp.gp.MarginalApprox._build_marginal_likelihood_loglik",
            potentials.tagged_likelihood,
            "A value that stretches in a potential raises or warns.",
        ),
        *(
            Function(target, run_checks.sample, _NOT_LOST)
            for target in ("pymc.sampling.mcmc.sample", "pymc.smc.sampling.sample_smc")
        ),
        Function(
            "pymc.sampling.mcmc.assign_step_methods",
            reuse.assign_step_methods,
            "With acceleration, the sampler uses the log-density that was built to choose it.",
        ),
        Method("pymc.variational.inference.Inference.fit", run_checks.fit, _NOT_LOST),
        *(
            Function(
                f"{_FORWARD}.sample_{name}_predictive",
                partial(run_checks.predictive, name),
                _NOT_STALE,
            )
            for name in ("prior", "posterior")
        ),
        Function(
            f"{_FORWARD}.compile_forward_sampling_function", run_checks.forward_function, _NOT_STALE
        ),
        Function(f"{_FORWARD}.draw", run_checks.draw, _NOT_STALE),
        Function(
            "pymc.sampling.deterministic.compute_deterministics",
            run_checks.compute_deterministics,
            _NOT_STALE,
        ),
        Method(
            "pymc.model.core.Model.add_named_variable",
            model_registry.register_variable,
            "A variable's model and line are recorded, and a container's lengths are tracked.",
        ),
        Method(
            "pytensor.compile.sharedvalue.SharedVariable.set_value",
            data_history.set_value,
            "A container that is left at one row while its peers grow is not stretched.",
        ),
        Function(
            "pymc.model.core.set_data",
            data_history.set_data,
            "One row that is set together with longer data is meant to stretch.",
        ),
        Function(
            "pymc.model.transform.optimization.freeze_dims_and_data",
            early_errors.freeze,
            "A frozen model keeps the errors of its source.",
        ),
        Function(
            "pymc.model.core.Model.logp",
            log_density.model_logp,
            "Nothing is stretched along its own dim.",
        ),
        Function(
            "pymc.model.core.Model.potentiallogp.fget",
            log_density.potentiallogp,
            "Nothing in a potential is stretched along its own dim.",
        ),
        Method(
            "pymc.model.core.Model.__init__",
            pickles.mark_model,
            "Unpickling a model imports this package, even after `disable()`.",
        ),
        Method(
            "pymc.util.WithMemoization.__getstate__",
            pickles.marked_state,
            "Unpickling a model or an approximation imports this package.",
        ),
        Method(
            "pymc.util.WithMemoization.__setstate__",
            pickles.set_state,
            "A model that was pickled without marks broadcasts.",
        ),
        *(
            NewAttribute(
                f"pymc.util.WithMemoization.{name}",
                pickles.adopting(name),
                "A model that is older than the import broadcasts.",
            )
            for name in ("named_vars", "free_RVs", "rvs_to_values")
        ),
        *_draw_batches(),
    ]


def _draw_batches() -> list[Patch]:
    from pytensor_bcast.pymc import draw_batches

    if not draw_batches.is_possible():
        return []
    home, when = "pymc.backends.arviz", draw_batches.is_batching
    reason = "With acceleration, a loop over a posterior takes a batch of draws in each step."
    return [
        Function(
            f"{home}.apply_function_over_dataset",
            draw_batches.over_dataset,
            f"A transposed posterior is read by its dims. {reason}",
        ),
        Function(f"{home}.dataset_to_point_list", draw_batches.point_list, reason, when=when),
        Function("pymc.util.point_wrapper", draw_batches.point_wrapper, reason, when=when),
        Method(f"{home}._DefaultTrace.insert", draw_batches.insert, reason, when=when),
    ]


def _jax_samplers() -> list[Patch]:
    from pytensor_bcast.pymc import jax_samplers, run_checks

    return [
        Function("pymc.sampling.jax.sample_jax_nuts", run_checks.sample, _NOT_LOST),
        Function(
            "pymc.sampling.jax.get_jaxified_logp",
            jax_samplers.jaxified_logp,
            "A model's mistakes are named before its data become constants.",
        ),
        Function(
            "pymc.sampling.jax._replace_shared_variables",
            jax_samplers.replace_shared_variables,
            "The graph is stabilised before the exponential of its data is folded.",
        ),
    ]


def _nutpie() -> list[Patch]:
    from pytensor_bcast.pymc import nutpie

    return [
        Function(
            "nutpie.compile_pymc.compile_pymc_model",
            nutpie.compile_model,
            "Mistakes in a model or in new data raise before sampling, which would swallow them. "
            "With `accelerate=True`, nutpie calls the compiler's code directly.",
        ),
        Function(
            "nutpie.sample.sample",
            nutpie.sample,
            "When native code stops the sampler, the error gives the cause.",
        ),
    ]


TABLE: Table = {
    "pymc": _pymc,
    "pymc.sampling.jax": _jax_samplers,
    "nutpie": _nutpie,
}
