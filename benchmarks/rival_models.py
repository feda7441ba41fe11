"""Six models of `benchmarks.models` in Stan and in NumPyro, with the same names and priors.

The Stan programs are vectorised, and use the `_glm` densities where those apply.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


class Rivals(NamedTuple):
    #: Takes the PyMC model's data and the lengths of its dims, by name.
    numpyro: Callable[..., None]
    #: The contents of the Stan program's blocks. Its indices start at 1.
    data: str
    parameters: str
    model: str


def normal(name, *shape):
    return sample(name, dist.Normal().expand(shape))


def half_normal(name):
    return sample(name, dist.HalfNormal())


def varying_intercepts(group, x, seen, county, **_):
    a = normal("mu") + half_normal("tau") * normal("z", county)
    sample("y", dist.Normal(a[group] + normal("b") * x, half_normal("sigma")), obs=seen)


def logistic(x, seen, predictor, **_):
    sample("y", dist.BernoulliLogits(normal("a") + x @ normal("b", predictor)), obs=seen)


def grouped_poisson(group, x, seen, site, **_):
    a = sample("a", dist.Normal(normal("mu"), half_normal("tau")).expand([site]))
    sample("y", dist.Poisson(jnp.exp(a[group] + normal("b") * x)), obs=seen)


def student_t(x, seen, **_):
    mean, scale = normal("a") + normal("b") * x, jnp.exp(normal("c") + normal("d") * x)
    sample("y", dist.StudentT(sample("nu", dist.Gamma(2, 0.1)), mean, scale), obs=seen)


def item_response(who, what, seen, person, item, **_):
    gap = normal("ability", person)[who] - normal("level", item)[what]
    slope = sample("slope", dist.LogNormal(0, 0.5).expand([item]))
    sample("y", dist.BernoulliLogits(slope[what] * gap), obs=seen)


def multinomial_logit(x, seen, predictor, choice, **_):
    score = normal("a", choice) + x @ normal("b", predictor, choice)
    sample("y", dist.CategoricalLogits(score), obs=seen)


RIVALS = {
    "varying intercepts": Rivals(
        varying_intercepts,
        "int county; array[N] int group; vector[N] x, seen;",
        "vector[county] z; real mu, b; real<lower=0> tau, sigma;",
        """z ~ std_normal(); [mu, b, tau, sigma] ~ std_normal();
        seen ~ normal_id_glm(to_matrix(x), (mu + tau * z)[group], [b]', sigma);""",
    ),
    "logistic": Rivals(
        logistic,
        "int predictor; matrix[N, predictor] x; array[N] int seen;",
        "real a; vector[predictor] b;",
        "a ~ std_normal(); b ~ std_normal(); seen ~ bernoulli_logit_glm(x, a, b);",
    ),
    "grouped Poisson": Rivals(
        grouped_poisson,
        "int site; array[N] int group, seen; vector[N] x;",
        "vector[site] a; real mu, b; real<lower=0> tau;",
        """a ~ normal(mu, tau); [mu, b, tau] ~ std_normal();
        seen ~ poisson_log_glm(to_matrix(x), a[group], [b]');""",
    ),
    "Student-t": Rivals(
        student_t,
        "vector[N] x, seen;",
        "real a, b, c, d; real<lower=0> nu;",
        """[a, b, c, d] ~ std_normal(); nu ~ gamma(2, 0.1);
        seen ~ student_t(nu, a + b * x, exp(c + d * x));""",
    ),
    "item response": Rivals(
        item_response,
        "int person, item; array[N] int who, what, seen;",
        "vector[person] ability; vector[item] level; vector<lower=0>[item] slope;",
        """ability ~ std_normal(); level ~ std_normal(); slope ~ lognormal(0, 0.5);
        seen ~ bernoulli_logit(slope[what] .* (ability[who] - level[what]));""",
    ),
    "softmax": Rivals(
        multinomial_logit,
        "int predictor, choice; matrix[N, predictor] x; array[N] int seen_from_1;",
        "vector[choice] a; matrix[predictor, choice] b;",
        """a ~ std_normal(); to_vector(b) ~ std_normal();
        seen_from_1 ~ categorical_logit_glm(x, a, b);""",
    ),
}
