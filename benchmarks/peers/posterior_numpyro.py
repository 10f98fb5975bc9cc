"""NumPyro's NUTS at its default settings, on a non-centered model in single precision."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

from benchmarks.peers.jobs import PosteriorJob

NAMES = ("lam", "forgetting", "lapse")


def run_job(job: PosteriorJob) -> pd.DataFrame:
    """A row per draw, one chain after another, and a column per parameter and personal value."""
    sampler = MCMC(
        NUTS(_define_model),
        num_warmup=job.warm_up_count,
        num_samples=job.draw_count,
        num_chains=job.chain_count,
        chain_method="sequential",
        progress_bar=False,
    )
    sampler.run(jax.random.key(1), job)
    draws = sampler.get_samples()
    medians = _invert_links(draws["locations"].T)
    linked = draws["locations"][..., None] + draws["spreads"][..., None] * draws["effects"]
    personal_values = _invert_links(linked.transpose(1, 2, 0))
    columns = {}
    for index, name in enumerate(NAMES):
        columns |= {name: medians[index], f"{name}.spread": draws["spreads"][:, index]}
        personal_draws = enumerate(np.asarray(personal_values[index]))
        columns |= {f"{name}[{participant}]": values for participant, values in personal_draws}
    return pd.DataFrame({name: np.asarray(values, float) for name, values in columns.items()})


def _define_model(job: PosteriorJob) -> None:
    locations = numpyro.sample("locations", distributions.Normal(*job.median_priors.T))
    spreads = numpyro.sample("spreads", distributions.HalfNormal(job.spread_scale).expand([3]))
    effects = numpyro.sample("effects", distributions.Normal().expand([3, job.llr.shape[1]]))
    linked = locations[:, None] + spreads[:, None] * effects
    lam, forgetting, lapse = _invert_links(linked[..., None])
    evidence, history = 0.0, []
    for llr in job.llr:
        evidence = (1 - forgetting) * evidence + llr
        history.append(evidence)
    log_odds = job.prior_log_odds + jnp.stack(history) / (1 + lam)
    probabilities = jax.nn.sigmoid(np.where(job.is_first_chosen, 1, -1) * log_odds)
    numpyro.factor("choices", jnp.log(lapse / 2 + (1 - lapse) * probabilities).sum())


def _invert_links(linked: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return jnp.exp(linked[0]), jax.nn.sigmoid(linked[1]), jax.nn.sigmoid(linked[2])
