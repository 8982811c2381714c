"""One step of amortized SVI on one minibatch."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from jax import Array
from numpyro.infer import Trace_ELBO

from bayes_cozinb.generative.networks import Layers
from bayes_cozinb.generative.process import TRACING, factor_priors
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference.guide import Normals, Shapes, guide, unflatten
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.batches import Batch
from bayes_cozinb.posterior.encoder import Encoder, encode, misfit
from bayes_cozinb.posterior.local import Problem, Shares, Tumors
from bayes_cozinb.posterior.prediction import Activity, activity_of

GUIDE_RATE = 0.04

Tables = tuple[Any, ...]  # for each block of genes, (genes, factors)


class Learned(NamedTuple):
    """What takes Adam steps."""

    normals: Normals
    decoder: Layers
    encoder: Encoder


class State(NamedTuple):
    learned: Learned
    adam: Any
    counts: Tables  # expected mutations by gene and factor, summed over the cohort
    activity: Any  # (panels, factors) summed theta; None without masks


class Memory(NamedTuple):
    """What a batch's last visit left."""

    tumors: Tumors
    posterior: Activity
    shares: tuple[Shares, ...]


class Fixed(NamedTuple):
    structure: Structure
    n_batches: Any
    prior: Tables  # Gamma shapes of the loadings' weights
    rate: Tables
    start: Tables
    masks: Tables  # (panels, genes) for each block; empty without masks
    used: Any  # (factors,) 0 once a factor has been dropped


class Schedule(NamedTuple):
    """What changes from step to step."""

    rate: Any  # multiplies the learning rates
    start_weight: Any  # how much of the start's counts is still in the loadings
    signs: Any  # (tumors, 1 + dimensions) of 1 and -1
    noise: Any  # the same shape, standard Normal
    key: Any


def adam() -> optax.GradientTransformation:
    return optax.scale_by_adam(b1=0.8, b2=0.98)


def over_blocks(parts: list[Array]) -> Array:
    """Add up arrays (..., factors) from the blocks, of which the last has every factor."""
    return parts[-1].at[..., : parts[0].shape[-1]].add(parts[0]) if len(parts) == 2 else parts[0]


def discounted(counts: Tables, n_broad: int) -> Tables:
    """Take about one mutation off a focal factor's count of each gene, so far as the gene is shared.

    The zero-order update sees a sparse prior only through the mean of a count. A focal factor would then keep
    a fraction of every passenger gene, where the exact posterior nearly always gives it none.
    """
    table = jnp.maximum(counts[-1], 1e-6)
    shared = (1 - table / table.sum(1, keepdims=True)) * (jnp.arange(table.shape[1]) >= n_broad)
    return (*counts[:-1], table**2 / (table + shared))


def mean_loadings(fixed: Fixed, counts: Tables, activity: Any, start_weight: Any) -> tuple[Tables, Tables]:
    """The posterior Gamma shapes of the weights, and the mean loadings.

    A weight's rate is its prior rate plus the activity of the tumors that were sequenced for the gene.
    """
    shapes = tuple(p + c + start_weight * s for p, c, s in zip(fixed.prior, counts, fixed.start, strict=True))
    started = start_weight * over_blocks([table.sum(0) for table in fixed.start])
    seen = [mask.T @ activity for mask in fixed.masks] or [over_blocks([c.sum(0) for c in counts])] * len(
        counts
    )
    means = [
        shape / (rate + jnp.maximum(started + trials, 0.0)[..., : shape.shape[1]])
        for shape, rate, trials in zip(shapes, fixed.rate, seen, strict=True)
    ]
    totals = over_blocks([mean.sum(0) for mean in means])
    return shapes, tuple(mean * (fixed.used / totals)[: mean.shape[1]] for mean in means)


def cavity(batch: Batch, shapes: Tables, loadings: Tables, own: tuple[Array, ...]) -> tuple[Array, ...]:
    """The loadings that each cell sees, which leave out its ``own`` earlier contribution to the shapes."""
    totals = over_blocks([shape.sum(0) for shape in shapes])
    return tuple(
        table[block.gene]
        * jnp.maximum(1 - part / shape[block.gene], 1e-4)
        / (1 - part / totals[: part.shape[-1]])
        for block, shape, table, part in zip(batch.blocks, shapes, loadings, own, strict=True)
    )


def objective(
    learned: Learned,
    key: Array,
    shapes: Shapes,
    problem: Problem,
    tumors: Tumors,
    noise: Array,
    weights: Array,
) -> Array:
    """Minus the ELBO of the upper block, with ``n`` and each tumor's own variables averaged out."""
    counts = local.count_posterior(problem, tumors)
    structure = replace(problem.structure, decoder=learned.decoder)

    def model() -> None:
        drawn = problem._replace(
            structure=structure, sites=factor_priors(structure, problem.batch.covariates.shape[1])
        )
        density = local.expected_log_density(drawn, local.particles(tumors, noise), counts)
        numpyro.factor("tumors", (weights * density.mean(0)).sum())

    with TRACING:
        return Trace_ELBO().loss(key, {}, model, partial(guide, shapes, learned.normals))


@partial(jax.jit, static_argnums=1, donate_argnums=(2, 3))
def step(
    fixed: Fixed, shapes: Shapes, state: State, memory: Memory, batch: Batch, now: Schedule
) -> tuple[State, Memory, Array]:
    """Visit one batch. Also returns its leave-one-out log probability."""
    structure, (old, earlier, old_shares) = replace(fixed.structure, decoder=state.learned.decoder), memory
    real = (batch.tumor >= 0).astype(jnp.float32)

    before = tuple(
        local.own_part(shares, local.responsibilities(structure, block, shares, old.gate))
        for block, shares in zip(batch.blocks, old_shares, strict=True)
    )
    weight_shapes, tables = mean_loadings(
        fixed, discounted(state.counts, structure.n_broad), state.activity, now.start_weight
    )
    phi = cavity(batch, weight_shapes, tables, before)
    log_exposure = jnp.log(fixed.used + 1e-12)
    if fixed.masks:
        on_panel = over_blocks([mask @ table for mask, table in zip(fixed.masks, tables, strict=True)])
        log_exposure = jnp.log(on_panel + 1e-12)[batch.panel]
    problem = Problem(structure, unflatten(shapes, state.learned.normals.loc), batch, phi, log_exposure)

    guess, pull_back = jax.vjp(lambda encoder: encode(encoder, problem), state.learned.encoder)
    # A tumor seen before resumes its assignments, and starts halfway from the encoder to where it ended.
    last = jax.tree.map(partial(jnp.where, old.precision[:, :1] > 0), old, guess)
    tumors = last._replace(
        mean=(last.mean + guess.mean) / 2, precision=(last.precision + guess.precision) / 2
    )
    tumors, shares, score = local.step(problem, tumors, old_shares, now.signs)

    # The natural-gradient step: this batch's part of the weights' shapes is replaced by its optimum.
    counts = []
    for table, block, cells, own in zip(state.counts, batch.blocks, shares, before, strict=True):
        after = local.own_part(cells, local.responsibilities(structure, block, cells, tumors.gate))
        counts.append(table.at[block.gene].add(block.count[..., None] * (after - own)))
    posterior = activity_of(problem, tumors)
    change = real[:, None] * (posterior.active * posterior.mean - earlier.active * earlier.mean)
    activity = state.activity.at[batch.panel].add(change) if fixed.masks else None

    weights = real * fixed.n_batches
    gradient = jax.grad(objective)(state.learned, now.key, shapes, problem, tumors, now.noise, weights)
    (encoder_gradient,) = pull_back(jax.grad(lambda g: (real * misfit(g, tumors)).sum())(guess))
    direction, moments = adam().update(gradient._replace(encoder=encoder_gradient), state.adam)
    network_rate = structure.settings.hyper.network_rate
    learned = Learned(
        *(
            jax.tree.map(lambda value, move, rate=rate: value - now.rate * rate * move, values, moves)
            for values, moves, rate in zip(
                state.learned, direction, (GUIDE_RATE, network_rate, network_rate), strict=True
            )
        )
    )
    return State(learned, moments, tuple(counts), activity), Memory(tumors, posterior, shares), score


@jax.jit
def final_loadings(fixed: Fixed, state: State) -> Tables:
    return mean_loadings(fixed, discounted(state.counts, fixed.structure.n_broad), state.activity, 0.0)[1]
