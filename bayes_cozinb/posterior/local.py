"""One tumor's variational posterior, given what tumors share. SVI and prediction both use it.

Assignments take zero-order collapsed updates: a mutation picks a factor in proportion to the factor's
loading and its expected activity given the tumor's *other* mutations. Gates take belief-propagation updates.
``logit p`` and ``h`` have a Normal posterior, which takes natural-gradient steps on the model's log density.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import sigmoid

from bayes_cozinb.generative.distributions import GatedNegativeBinomial
from bayes_cozinb.generative.process import Sites, allocation, tumor_priors
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior.batches import Batch, Block

CERTAIN = 30.0  # the largest log odds of a gate
_TINY = 1e-6


class Tumors(NamedTuple):
    """The state of each tumor in a batch."""

    mean: Any  # (tumors, 1 + dimensions) of logit p, then h
    precision: Any  # the same shape
    gate: Any  # (tumors, factors) posterior log odds of b
    count: Any  # (tumors, factors) expected n, were the gate open
    square: Any  # (tumors, factors) sum of squared shares, which gives the variance of n
    apart: Any  # (tumors, factors) how far the factor's rivals for its mutations are ungated, from 0 to 1


class Shares(NamedTuple):
    """The state of each cell in a block."""

    share: Any  # (chunks, width, factors) chance that a mutation came from the factor, were its gate open
    repeats: Any  # (chunks, width) expected unseen mutations behind a presence call; None for counts


class Problem(NamedTuple):
    """What the local steps hold fixed."""

    structure: Structure
    sites: Sites
    batch: Batch
    phi: tuple[Array, ...]  # for each block, (chunks, width, factors)
    log_exposure: Any  # (tumors, factors), or 0 without masks


def empty_shares(block: Block, factors: int, presence: bool, xp: Any = jnp) -> Shares:
    shape = block.count.shape
    return Shares(xp.zeros((*shape, factors), xp.float32), xp.zeros(shape, xp.float32) if presence else None)


def per_tumor(problem: Problem, block: Block, values: Array) -> Array:
    """Sum (chunks, width, factors) over each tumor's cells, padded to all factors."""
    chunks, width, k = values.shape
    # On a CPU, a product with stacked identities is several times faster than a sum over the middle axis.
    by_chunk = (
        values.sum(1) if k > 32 else values.reshape(chunks, -1) @ np.tile(np.eye(k, dtype="f"), (width, 1))
    )
    sums = jax.ops.segment_sum(by_chunk, block.row, len(problem.batch.tumor), indices_are_sorted=True)
    return jnp.pad(sums, ((0, 0), (0, problem.structure.n_factors - sums.shape[1])))


def tumor_sites(position: Array) -> Sites:
    return {"logit_p": position[..., 0], "h": position[..., 1:]}


def law_at(problem: Problem, position: Array) -> GatedNegativeBinomial:
    sites = problem.sites | tumor_sites(position)
    return allocation(problem.structure, sites, problem.batch.covariates, problem.log_exposure)


def responsibilities(structure: Structure, block: Block, shares: Shares, gate: Array) -> Array:
    """The chance that a mutation came from each factor."""
    factors = shares.share.shape[-1]
    if factors <= structure.n_ungated:
        return shares.share
    weight = shares.share * sigmoid(gate)[block.row, None, :factors]
    return weight / (weight.sum(-1, keepdims=True) + 1e-30)


def own_part(shares: Shares, chance: Array) -> Array:
    """What one observation added to a sum of counts, and so must leave it before it is reassigned."""
    return chance if shares.repeats is None else chance * (1 + shares.repeats[..., None])


def cavity_rates(
    structure: Structure, law: GatedNegativeBinomial, tumors: Tumors, block: Block, phi: Array, old: Shares
) -> tuple[Array, Array]:
    """Each factor's rate in each cell, given the other mutations: with its gate open, and on average."""
    k = phi.shape[-1]
    here = (block.row, None, slice(k))
    others = jnp.maximum(tumors.count[here] - own_part(old, old.share), 0.0)
    rate = phi * law.posterior_scale[here] * (law.r[:k] + others) + 1e-30
    if k <= structure.n_ungated:
        return rate, rate
    odds = jnp.exp(tumors.gate)[here] * jnp.maximum(1 - old.share, _TINY)
    return rate, rate * odds / (1 + odds)


def assign(
    problem: Problem, tumors: Tumors, shares: tuple[Shares, ...], damping: float = 0.0
) -> tuple[Tumors, tuple[Shares, ...], Array]:
    """Update assignments and gates. Also returns the leave-one-out log probability of the genes hit."""
    structure, law = problem.structure, law_at(problem, tumors.mean)
    total = (
        sigmoid(tumors.gate) * law.posterior_scale * (law.r + tumors.count) * jnp.exp(problem.log_exposure)
    ).sum(1)
    count = square = apart = evidence = score = jnp.zeros(())
    updated = []
    for block, phi, old in zip(problem.batch.blocks, problem.phi, shares, strict=True):
        rate, weighted = cavity_rates(structure, law, tumors, block, phi, old)
        x, expected = block.count[..., None], weighted.sum(-1, keepdims=True)
        share = rate / expected
        if phi.shape[-1] > structure.n_ungated:
            rivals = jnp.maximum(expected - weighted, _TINY * expected)
            share = rate / (rate + rivals)
            ungated = weighted[..., : structure.n_ungated].sum(-1, keepdims=True)
            apart += per_tumor(problem, block, x * share * jnp.minimum(ungated / rivals, 1.0))
            evidence += per_tumor(problem, block, -x * jnp.log(jnp.maximum(1 - share, _TINY)))
        new = Shares(share, None)
        if old.repeats is not None:
            new = Shares(share, (expected / -jnp.expm1(-expected) - 1)[..., 0])
            evidence += per_tumor(problem, block, x * share * new.repeats[..., None])
        count += per_tumor(problem, block, x * own_part(new, share))
        square += per_tumor(problem, block, x * share**2)
        score += (block.count * jnp.log(expected[..., 0] / (total[block.row, None] + 1e-30) + 1e-30)).sum()
        updated.append(new)

    # Each message assumed that all other mutations were already known; on average half of them are.
    crowd = jnp.maximum(count - square / (count + _TINY), _TINY) / law.r
    gate = law.logits + law.log_silent + evidence + count * (jnp.log1p(crowd) / crowd - 1)
    gate = jnp.clip(gate, -CERTAIN, CERTAIN)
    gate = damping * jnp.clip(tumors.gate, gate - 4, gate + 4) + (1 - damping) * gate
    gate = jnp.where(np.arange(structure.n_factors) < structure.n_ungated, CERTAIN, gate)
    apart = (jnp.arange(structure.n_factors) >= structure.n_ungated) * apart / (count + _TINY)
    return tumors._replace(gate=gate, count=count, square=square, apart=apart), tuple(updated), score


def count_variance(tumors: Tumors, r: Array) -> Array:
    """The variance of ``n`` under an open gate, by linear response.

    Assignments are not independent: each one raises its factor's activity and lowers the others'. Leaving
    that out would make counts look too regular, and drive ``r`` upwards without end.
    """
    independent = jnp.maximum(tumors.count - tumors.square, 0.0) + _TINY * tumors.count + 1e-20
    own = r + tumors.count
    active = sigmoid(tumors.gate) * own
    rivals = jnp.maximum(active.sum(-1, keepdims=True) - active, 0.0) + _TINY
    return independent / jnp.maximum(1 - independent * (1 / own + 1 / rivals), 0.01)


class Counts(NamedTuple):
    """The posterior of ``n`` on three points: zero, and two positive ``nodes``."""

    nodes: Array  # (2, tumors, factors)
    weights: Array
    log_odds: Array  # prior log odds of n > 0 at the tumor's mean, which the weights have absorbed
    apart: Array


def _log_odds(log_zero: Array) -> Array:
    return jnp.log(1e-20 - jnp.expm1(jnp.minimum(log_zero, 0.0))) - log_zero


def count_posterior(problem: Problem, tumors: Tumors) -> Counts:
    """Three points that match the mean and variance of ``n``."""
    law = law_at(problem, tumors.mean)
    mean, variance = tumors.count + 1e-12, count_variance(tumors, law.r)
    excess = jnp.maximum(variance / mean, _TINY) - 1
    ratio = jnp.where(abs(excess) < 1e-4, 1.0, jnp.log1p(excess) / excess)
    positive = jnp.maximum(-jnp.expm1(-mean * ratio), 1e-20)
    beyond_one = jnp.maximum(mean / positive - 1, 1e-4)
    scale = jnp.clip(((variance + mean**2) / positive - (1 + beyond_one) ** 2) / beyond_one, 1e-4, 1e6)
    half = jnp.sqrt(scale * (beyond_one + scale))  # Gauss-Laguerre, for a Gamma with those moments
    side = np.array([-1.0, 1.0], np.float32)[:, None, None]
    nodes = jnp.maximum(1 + beyond_one + scale + side * half, 1.0)
    weights = sigmoid(tumors.gate) * positive * (1 - side * scale / half) / 2
    return Counts(nodes, weights, _log_odds(law.log_prob(0)), tumors.apart)


def expected_log_density(problem: Problem, position: Array, counts: Counts) -> Array:
    """Each tumor's log density at ``position`` (..., tumors, 1 + dimensions), averaged over ``n``.

    Whether a gated factor has any mutation is summed out instead. The gradient at the mean is the same,
    but an average would charge the locations for every uncertain gate, and shrink real correlations to
    zero. Gates that compete for a mutation cannot be summed out one by one, so they keep the average.
    """
    law, values = law_at(problem, position), tumor_sites(position)
    log_zero, present = law.log_prob(0), jnp.minimum(counts.weights.sum(0), 1.0)
    terms = (1 - present) * log_zero
    for node, weight in zip(counts.nodes, counts.weights, strict=True):
        terms += weight * law.log_prob(node)
    shift = jnp.clip(_log_odds(log_zero) - counts.log_odds, -10.0, 10.0)
    summed_out = jnp.log1p(present * jnp.expm1(shift)) - present * shift
    terms += counts.apart * summed_out
    priors = tumor_priors(problem.structure, problem.sites)
    return terms.sum(-1) + sum(prior.log_prob(values[name]) for name, prior in priors.items())


def particles(tumors: Tumors, signs: Array) -> Array:
    """Two mirrored points, ``signs`` sds from the mean."""
    offset = signs * jax.lax.rsqrt(tumors.precision)
    return jnp.stack([tumors.mean + offset, tumors.mean - offset])


def reposition(problem: Problem, tumors: Tumors, signs: Array) -> Tumors:
    """A natural-gradient step on the Normal posterior; the mirrored gradients also give the curvature."""
    counts = count_posterior(problem, tumors)
    points = particles(tumors, signs)
    ahead, behind = jax.grad(lambda at: expected_log_density(problem, at, counts).sum())(points)
    curvature = (behind - ahead) / (points[0] - points[1])
    precision = 0.7 * tumors.precision + 0.3 * jnp.clip(curvature, 0.3, 1e4)
    step = 0.35 * (ahead + behind) / jnp.maximum(precision, curvature)
    return tumors._replace(mean=tumors.mean + jnp.clip(step, -1.0, 1.0), precision=precision)


def step(
    problem: Problem, tumors: Tumors, shares: tuple[Shares, ...], signs: Array
) -> tuple[Tumors, tuple[Shares, ...], Array]:
    """One local step, which probes the curvature along ``signs``."""
    tumors, shares, score = assign(problem, tumors, shares, damping=0.3)
    return reposition(problem, tumors, signs), shares, score
