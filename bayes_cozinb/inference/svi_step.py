"""One step of amortized SVI on one minibatch, and a compiled run of such steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from jax import Array
from jax.nn import sigmoid
from numpyro.infer import Trace_ELBO

from bayes_cozinb.generative.networks import Layers
from bayes_cozinb.generative.process import factor_priors
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference.guide import Normals, Shapes, guide, unflatten
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.batches import Batch
from bayes_cozinb.posterior.encoder import Encoder, encode, misfit
from bayes_cozinb.posterior.local import Problem, Shares, Tumors

LOCAL_STEPS = 2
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
    unseen: Tables  # those imputed for genes off the panels; empty without masks
    activity: Any  # (panels, factors) summed theta; None without masks
    tumors: Tumors  # each leaf has a leading axis of batches
    theta: Any
    shares: tuple[Shares, ...]


class Fixed(NamedTuple):
    structure: Structure
    batches: Batch
    prior: Tables
    start: Tables
    masks: Tables  # (panels, genes) for each block; empty without masks


class Schedule(NamedTuple):
    """What changes from step to step; each leaf has a leading axis of steps."""

    batch: Any
    rate: Any  # multiplies the learning rates
    start_weight: Any  # how much of the start's counts is still in the loadings
    signs: Any  # (local steps + 1, tumors, 1 + dimensions)
    key: Any


def adam() -> optax.GradientTransformation:
    return optax.scale_by_adam(b1=0.8, b2=0.98)


def column_totals(tables: Tables, factors: int) -> Array:
    return sum((jnp.pad(t.sum(0), (0, factors - t.shape[1])) for t in tables), jnp.zeros(()))


def objective(learned: Learned, key: Array, shapes: Shapes, problem: Problem, tumors: Tumors, signs: Array, weights: Array) -> Array:
    """Minus the ELBO of the upper block, with ``n`` and each tumor's own variables averaged out."""
    nodes, node_weights = local.count_nodes(tumors, jnp.exp(problem.sites["log_r"]))
    structure = replace(problem.structure, decoder=learned.decoder)

    def model() -> None:
        drawn = problem._replace(structure=structure, sites=factor_priors(structure, problem.batch.covariates.shape[1]))
        density = local.expected_log_density(drawn, local.particles(tumors, signs), nodes, node_weights)
        numpyro.factor("tumors", (weights * density.mean(0)).sum())

    return Trace_ELBO().loss(key, {}, model, partial(guide, shapes, learned.normals))


def step(fixed: Fixed, shapes: Shapes, state: State, now: Schedule) -> tuple[State, Array]:
    structure = replace(fixed.structure, decoder=state.learned.decoder)
    batch, old, old_theta, old_shares = jax.tree.map(
        lambda a: a[now.batch], (fixed.batches, state.tumors, state.theta, state.shares)
    )
    real = (batch.tumor >= 0).astype(jnp.float32)

    # The loadings that a cell sees leave out its own earlier contribution.
    seen = tuple(p + c + now.start_weight * s for p, c, s in zip(fixed.prior, state.counts, fixed.start, strict=True))
    whole = tuple(s + u for s, u in zip(seen, state.unseen, strict=True)) if fixed.masks else seen
    totals = column_totals(whole, structure.n_factors)
    phi, before = [], []
    for i, (block, shares) in enumerate(zip(batch.blocks, old_shares, strict=True)):
        own = local.own_part(shares, local.responsibilities(structure, block, shares, old.gate))
        cavity = jnp.maximum(seen[i][block.gene] - own, 1e-4) / (totals[: own.shape[-1]] - own)
        phi.append(cavity * (whole[i] / seen[i])[block.gene] if fixed.masks else cavity)
        before.append(own)
    log_exposure: Any = 0.0
    if fixed.masks:
        on_panel = sum(jnp.pad(m @ w, ((0, 0), (0, structure.n_factors - w.shape[1]))) for m, w in zip(fixed.masks, whole, strict=True))
        log_exposure = jnp.log(on_panel / totals + 1e-12)[batch.panel]
    problem = Problem(structure, unflatten(shapes, state.learned.normals.loc), batch, tuple(phi), log_exposure)

    guess, pull_back = jax.vjp(lambda encoder: encode(encoder, problem), state.learned.encoder)
    visited = old.precision[:, :1] > 0
    tumors = jax.tree.map(partial(jnp.where, visited), old, guess)._replace(mean=guess.mean, precision=guess.precision)
    tumors, shares, score = local.refine(problem, tumors, old_shares, now.signs[:-1], LOCAL_STEPS)

    # The natural-gradient step: this batch's part of the Dirichlet's parameters is replaced by its optimum.
    counts = []
    for table, block, cells, own in zip(state.counts, batch.blocks, shares, before, strict=True):
        after = local.own_part(cells, local.responsibilities(structure, block, cells, tumors.gate))
        counts.append(table.at[block.gene].add(block.count[..., None] * (after - own)))
    law = local.law_at(problem, tumors.mean)
    theta = real[:, None] * sigmoid(tumors.gate) * law.posterior_scale * (law.r + tumors.count)
    activity, unseen = state.activity, state.unseen
    if fixed.masks:
        activity = activity.at[batch.panel].add(theta - old_theta)
        unseen = tuple(
            w / totals[: w.shape[1]] * jnp.maximum((1 - m.T) @ activity[:, : w.shape[1]], 0.0)
            for m, w in zip(fixed.masks, whole, strict=True)
        )

    weights = real * len(fixed.batches.tumor)
    gradient = jax.grad(objective)(state.learned, now.key, shapes, problem, tumors, now.signs[-1], weights)
    (encoder_gradient,) = pull_back(jax.grad(lambda g: (real * misfit(g, tumors)).sum())(guess))
    direction, moments = adam().update(gradient._replace(encoder=encoder_gradient), state.adam)
    network_rate = structure.settings.hyper.network_rate
    learned = Learned(*(
        jax.tree.map(lambda value, move, rate=rate: value - now.rate * rate * move, values, moves)
        for values, moves, rate in zip(state.learned, direction, (GUIDE_RATE, network_rate, network_rate), strict=True)
    ))
    stored = jax.tree.map(
        lambda everything, new: everything.at[now.batch].set(new),
        (state.tumors, state.theta, state.shares), (tumors, theta, shares),
    )
    return State(learned, moments, tuple(counts), unseen, activity, *stored), score


@partial(jax.jit, static_argnums=1, donate_argnums=2)
def run(fixed: Fixed, shapes: Shapes, state: State, schedule: Schedule) -> tuple[State, Array]:
    """Take the scheduled steps; also returns each batch's leave-one-out log probability."""
    return jax.lax.scan(partial(step, fixed, shapes), state, schedule)
