"""The sampler's sequential steps on assignments, compiled by Numba.

They hold no density of their own: `Weights` carries ratios of the model's law of ``n``, computed in JAX.
Arrays over genes and factors hold only the *entries* where a factor can hit a gene: gene ``m`` has
``start[m]`` to ``start[m + 1]``, one for each of the first few factors.
"""

from typing import NamedTuple

import numba
import numpy as np

from bayes_cozinb.inference.prefetch import prefetch

AHEAD = 8  # mutations

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Mutations(NamedTuple):
    """One entry for each mutation, in order of tumor."""

    tumor: np.ndarray
    gene: np.ndarray
    factor: np.ndarray


class Tallies(NamedTuple):
    n: np.ndarray  # (tumors, factors)
    weight: np.ndarray  # (entries,) prior shape plus counts
    total: np.ndarray  # (factors,) counts


class Weights(NamedTuple):
    """The odds of adding a mutation to a tumor, gene and factor: the tumor's part times the gene's.

    The tumor's is ``(n + 1) P(n + 1) / P(n)``: ``first`` at zero and ``(r + n) * scale`` above. The gene's is
    ``weight * tilt / total``.
    """

    r: np.ndarray
    first: np.ndarray
    scale: np.ndarray
    tilt: np.ndarray  # (entries,)


@compiled
def tally(mutations: Mutations, tallies: Tallies, start: np.ndarray) -> None:
    (tumor, gene, factor), (n, weight, total) = mutations, tallies
    for i in range(len(gene)):
        n[tumor[i], factor[i]] += 1
        weight[start[gene[i]] + factor[i]] += 1
        total[factor[i]] += 1


@compiled
def _pull(n: int, r: float, first: float, scale: float, total: float) -> float:
    """Times a gene's weight, the odds that a tumor's next mutation is this factor's and in that gene."""
    return (first if n == 0 else (r + n) * scale) / total


@compiled
def sweep(
    rng: np.random.Generator,
    mutations: Mutations,
    tallies: Tallies,
    weights: Weights,
    start: np.ndarray,
    times: int,
) -> None:
    """Redraw each mutation's factor given all the others, with ``theta``, ``b`` and ``phi`` summed out.

    Nothing in the inner loop slices an array or passes one to a function: Numba would count references there,
    at several times the cost of the arithmetic. An exome's weights outgrow the cache, so they are asked for
    a few mutations ahead.
    """
    (tumor, gene, factor), (n, weight, total), (r, first, scale, tilt) = mutations, tallies, weights
    pull, running = np.empty(len(r)), np.empty(len(r))
    for _ in range(times):
        j = -1
        for i in range(len(gene)):
            later = gene[min(i + AHEAD, len(gene) - 1)]
            low, high = start[later], start[later + 1] - 1
            for entry in (low, (low + high) // 2, high):
                prefetch(weight, entry)  # type: ignore[call-arg]
                prefetch(tilt, entry)  # type: ignore[call-arg]
            m, k = start[gene[i]], factor[i]
            reach = start[gene[i] + 1] - m
            if reach == 1:
                continue
            if tumor[i] != j:
                j = tumor[i]
                for o in range(len(r)):
                    pull[o] = _pull(n[j, o], r[o], first[j, o], scale[j, o], total[o])
            n[j, k] -= 1
            weight[m + k] -= 1
            total[k] -= 1
            pull[k] = _pull(n[j, k], r[k], first[j, k], scale[j, k], total[k])
            mass = 0.0
            for o in range(reach):
                mass += pull[o] * weight[m + o] * tilt[m + o]
                running[o] = mass
            target, k = rng.random() * mass, 0
            while k < reach - 1 and running[k] <= target:
                k += 1
            n[j, k] += 1
            weight[m + k] += 1
            total[k] += 1
            pull[k] = _pull(n[j, k], r[k], first[j, k], scale[j, k], total[k])
            factor[i] = k


@compiled
def swap(
    rng: np.random.Generator,
    mutations: Mutations,
    tallies: Tallies,
    weights: Weights,
    start: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """Within each group of mutations, propose to exchange two factors' labels, and accept by Metropolis.

    With a tumor as the group, one gate closes as another opens. With a gene, it changes factor whole.
    """
    (tumor, gene, factor), (n, weight, total), (r, first, scale, tilt) = mutations, tallies, weights
    for g in range(len(bounds) - 1):
        size = bounds[g + 1] - bounds[g]
        if size < 2 or len(r) < 2:
            continue
        one = factor[members[bounds[g] + int(rng.random() * size)]]
        other = (one + 1 + int(rng.random() * (len(r) - 1))) % len(r)
        for _ in range(2):  # a second exchange undoes the first
            log_ratio = 0.0
            for place in range(bounds[g], bounds[g + 1]):
                i = members[place]
                j, m, k = tumor[i], start[gene[i]], factor[i]
                if (k == one) | (k == other):
                    for amount in (-1, 1):  # take it out of one factor, then put it in the other
                        before = min(amount, 0)
                        pull = _pull(n[j, k] + before, r[k], first[j, k], scale[j, k], total[k] + before)
                        log_ratio += amount * np.log(pull * tilt[m + k] * (weight[m + k] + before))
                        n[j, k] += amount
                        weight[m + k] += amount
                        total[k] += amount
                        factor[i], k = k, one + other - k
            if np.log(rng.random()) < log_ratio:
                break


@compiled
def cell_rates(
    tumor: np.ndarray, gene: np.ndarray, theta: np.ndarray, phi: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """``sum_k theta[tumor, k] * phi[gene, k]`` for each cell."""
    rates = np.zeros(len(gene))
    for i in range(len(gene)):
        for k in range(start[gene[i] + 1] - start[gene[i]]):
            rates[i] += theta[tumor[i], k] * phi[start[gene[i]] + k]
    return rates


@compiled
def flip(
    rng: np.random.Generator,
    hit: np.ndarray,
    bounds: np.ndarray,
    theta: np.ndarray,
    proposal: np.ndarray,
    phi: np.ndarray,
    exposure: np.ndarray,
    first_gated: int,
) -> None:
    """Replace ``theta[j, k]`` by a draw from its prior, gate included, with assignments summed out.

    The prior cancels, so the Metropolis ratio is the Poisson likelihood's. ``hit[bounds[j]:bounds[j + 1]]``
    are the genes' first entries, for the mutations of tumor ``j`` that a gated factor can explain.
    """
    for j in range(len(theta)):
        genes = hit[bounds[j] : bounds[j + 1]]
        rates = np.zeros(len(genes))
        for i, m in enumerate(genes):
            for k in range(theta.shape[1]):
                rates[i] += theta[j, k] * phi[m + k]
        for k in range(first_gated, theta.shape[1]):
            change = proposal[j, k] - theta[j, k]
            if change == 0:
                continue
            log_ratio = -change * exposure[j, k]
            for i, m in enumerate(genes):
                log_ratio += np.log(max(1 + change * phi[m + k] / rates[i], 0.0))
            if np.log(rng.random()) < log_ratio:
                theta[j, k] = proposal[j, k]
                for i, m in enumerate(genes):
                    rates[i] += change * phi[m + k]


@compiled
def assign(
    rng: np.random.Generator, mutations: Mutations, theta: np.ndarray, phi: np.ndarray, start: np.ndarray
) -> None:
    """Draw each mutation's factor given ``theta`` and ``phi``."""
    (tumor, gene, factor), running = mutations, np.empty(theta.shape[1])
    for i in range(len(gene)):
        m, mass = start[gene[i]], 0.0
        reach = start[gene[i] + 1] - m
        for k in range(reach):
            mass += theta[tumor[i], k] * phi[m + k]
            running[k] = mass
        target, chosen = rng.random() * mass, 0
        for k in range(reach - 1):
            chosen += running[k] <= target
        factor[i] = chosen
