"""One chain of the reference sampler. It is partly collapsed, so the order of its steps matters.

1. The upper block given ``n``, by HMC, with ``theta`` and ``b`` summed out.
2. ``b``, then ``theta``. The state is now a whole draw from the posterior.
3. For presence data, the counts behind each call. Gate flips. Assignments given ``theta`` and ``phi``.
4. Under masks, counts for the genes that were not sequenced.
5. Swaps and sweeps of the assignments, with ``theta``, ``b`` and ``phi`` summed out.
6. ``phi``.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, xlogy

from bayes_cozinb.generative.process import Sites, exposure
from bayes_cozinb.generative.structure import Cells, Design, Structure
from bayes_cozinb.inference import hmc, sweeps
from bayes_cozinb.inference.guide import Shapes, flatten, unflatten

TRAJECTORY = 3.0  # in conditional sds


class Moves(NamedTuple):
    """How much of each move one iteration takes."""

    sweeps: int = 3
    leapfrogs: int = 24  # at most
    flips: bool = True
    tumor_swaps: bool = True
    gene_swaps: bool = True


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior to be sampled. ``shapes`` lists the upper block's sites, the tumors' own last."""

    structure: Structure
    design: Design
    cells: Cells
    presence: bool
    shapes: Shapes


def upper_shapes(shared: Shapes, structure: Structure, n_tumors: int) -> Shapes:
    position = (("h", (n_tumors, structure.n_dimensions)),) if structure.n_gated else ()
    return (*shared, ("logit_p", (n_tumors,)), *position)


class Chain:
    """The state of a chain. ``phi`` is held as (genes, factors)."""

    def __init__(self, target: Target, moves: Moves, rng: np.random.Generator, sites: Sites, theta: np.ndarray, phi: np.ndarray) -> None:
        structure = target.structure
        self.target, self.moves, self.rng = target, moves, rng
        self.position = flatten(target.shapes, sites)
        self.theta, self.phi = np.array(theta, float, order="C"), np.array(phi.T, float, order="C")
        self.b = self.theta > 0
        self.prior = np.ascontiguousarray(structure.concentration().T)
        self.reach = (self.prior > 0).sum(1).astype(np.int32)
        self.fixed = jax.device_put((structure, target.design.covariates))
        mass = {name: 4.0 if name in ("logit_p", "h") else len(theta) / 8 for name, _ in target.shapes}
        self.tuning = hmc.Tuning(flatten(target.shapes, mass))
        self.list_mutations(target.cells.count)
        self.assign()

    @property
    def sites(self) -> Sites:
        return unflatten(self.target.shapes, self.position)

    @property
    def exposure(self) -> np.ndarray:
        return np.broadcast_to(exposure(self.phi.T, self.target.design), self.theta.shape)

    def list_mutations(self, counts: np.ndarray) -> None:
        """One entry for each mutation, and the groups of them that block moves act on."""
        cells = self.target.cells
        tumor, gene = (np.repeat(a, counts).astype(np.int32) for a in (cells.tumor, cells.gene))
        self.mutations = sweeps.Mutations(tumor, gene, np.zeros_like(gene))
        free = np.flatnonzero(self.reach[gene] == self.theta.shape[1])
        by_gene = free[np.argsort(gene[free], kind="stable")]
        self.by_tumor = free, np.searchsorted(tumor[free], np.arange(len(self.theta) + 1))
        self.by_gene = by_gene, np.r_[0, np.flatnonzero(np.diff(gene[by_gene])) + 1, len(free)]

    def assign(self) -> None:
        sweeps.assign(self.rng, self.mutations, self.theta, self.phi, self.reach)
        self.tallies = sweeps.Tallies(np.zeros(self.theta.shape, np.int32), self.prior.copy(), self.prior.sum(0))
        sweeps.tally(self.mutations, self.tallies)
        self.n, self.counts = self.tallies.n, self.tallies.weight - self.prior

    def update_upper(self) -> hmc.Transition:
        masked = self.target.design.masks is not None
        log_exposure = np.log(self.exposure + 1e-30, dtype=np.float32) if masked else np.float32(0)
        given = hmc.Given(*self.fixed, self.n, log_exposure)
        self.step_size = step_size = self.tuning.step_size * self.rng.uniform(0.7, 1.3)
        steps = int(np.ceil(min(TRAJECTORY / step_size, self.moves.leapfrogs) * self.rng.uniform(0.5, 1.0)))
        noise = self.rng.standard_normal(len(self.position), np.float32)
        stride = np.float32(step_size) / np.sqrt(self.tuning.mass)
        moved = hmc.transition(self.target.shapes, given, self.position, noise, stride, steps, float(np.log(self.rng.random())))
        self.law = hmc.Conditionals(*np.asarray(hmc.conditionals(self.target.shapes, given, moved.position), float))
        moved = hmc.Transition(*map(np.asarray, moved))
        self.position = moved.position
        self.r = np.exp(self.sites["log_r"].astype(float))
        return moved

    def update_activity(self) -> None:
        self.b = (self.n > 0) | (self.rng.random(self.n.shape) < self.law.silent_gate)
        self.theta = self.rng.standard_gamma(self.b * (self.r + self.n)) * self.law.theta_scale

    def impute_repeats(self) -> None:
        """Counts given that they are positive: the time of the first event, then a Poisson for the rest."""
        cells = self.target.cells
        rates = sweeps.cell_rates(cells.tumor, cells.gene, self.theta, self.phi, self.reach)
        remaining = rates + np.log1p(self.rng.random(len(rates)) * np.expm1(-rates))
        self.list_mutations(1 + self.rng.poisson(np.maximum(remaining, 0.0)))

    def flip_gates(self) -> None:
        first = self.target.structure.n_ungated
        opened = self.rng.random(self.n.shape) < expit(self.law.logits)
        opened[:, :first] = False
        proposal = self.rng.standard_gamma(opened * self.r) * self.law.s
        free, bounds = self.by_tumor
        sweeps.flip(self.rng, self.mutations.gene[free], bounds, self.theta, proposal, self.phi, self.exposure.copy(), first)

    def impute_unsequenced(self) -> sweeps.Tallies:
        """Draw counts off the panels, add them to the tallies, and return them."""
        design = self.target.design
        n = self.rng.poisson(self.theta * np.maximum(1 - self.exposure, 0.0)).astype(np.int32)
        by_panel = np.zeros((len(design.masks), n.shape[1]), int)
        np.add.at(by_panel, design.panel, n)
        counts = np.zeros_like(self.phi)
        for mask, totals in zip(design.masks, by_panel, strict=True):
            off, used = np.flatnonzero(mask == 0), np.flatnonzero(totals)
            if len(off) and len(used):
                chance = self.phi[np.ix_(off, used)]
                counts[np.ix_(off, used)] += self.rng.multinomial(totals[used], (chance / chance.sum(0)).T).T
        extra = sweeps.Tallies(n, counts, counts.sum(0))
        self.tallies = sweeps.Tallies(*(a + b for a, b in zip(self.tallies, extra, strict=True)))
        return extra

    def update_assignments(self) -> None:
        flips = self.moves.flips and self.target.structure.n_gated > 0
        if self.target.presence:
            self.impute_repeats()
        if flips:
            self.flip_gates()
        if flips or self.target.presence or self.target.design.masks is not None:
            self.assign()
        extra = None if self.target.design.masks is None else self.impute_unsequenced()
        weights = sweeps.Weights(self.r, self.law.first, self.law.scale)
        for wanted, groups in ((self.moves.tumor_swaps, self.by_tumor), (self.moves.gene_swaps, self.by_gene)):
            if wanted:
                sweeps.swap(self.rng, self.mutations, self.tallies, weights, *groups)
        sweeps.sweep(self.rng, self.mutations, self.tallies, weights, self.reach, self.moves.sweeps)
        self.n, self.counts = self.tallies.n, self.tallies.weight - self.prior
        if extra is not None:
            self.n, self.counts = self.n - extra.n, self.counts - extra.weight

    def update_loadings(self) -> None:
        weights = self.rng.standard_gamma(self.tallies.weight)
        self.phi = weights / weights.sum(0)

    def step(self) -> hmc.Transition:
        """One iteration, which starts and ends on a whole draw. The very first has only its steps 1 and 2."""
        if hasattr(self, "law"):
            self.update_assignments()
            self.update_loadings()
        moved = self.update_upper()
        self.update_activity()
        return moved

    def log_gene_probability(self) -> float:
        """The log probability of the genes that were hit, given their factors."""
        return float(xlogy(self.counts.round(), self.phi).sum() - xlogy(self.n, self.exposure).sum())
