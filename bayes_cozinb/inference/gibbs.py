"""One chain of the reference sampler. It is partly collapsed, so the order of its steps matters.

1. The upper block given ``n``, by HMC, with ``theta`` and ``b`` summed out.
2. ``b``, then ``theta``. The state is now a whole draw from the posterior.
3. For presence data, the counts behind each call. Gate flips. Assignments given ``theta`` and ``phi``.
4. Under masks, counts for the genes that were not sequenced.
5. Auxiliary variables that make ``phi`` conjugate. Then the concentrations, and swaps and sweeps of the
   assignments, with ``theta``, ``b`` and ``phi`` summed out.
6. ``phi``.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, xlogy

from bayes_cozinb.generative.process import Sites, exposure
from bayes_cozinb.generative.structure import Cells, Design, Structure
from bayes_cozinb.inference import concentration, hmc, sweeps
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
    """A chain's state. ``phi`` and ``counts`` are flat arrays over the entries that `sweeps` describes."""

    def __init__(
        self,
        target: Target,
        moves: Moves,
        rng: np.random.Generator,
        sites: Sites,
        theta: np.ndarray,
        phi: np.ndarray,
    ) -> None:
        self.target, self.moves, self.rng = target, moves, rng
        shape, rate = target.structure.weight_prior()
        self.gene, self.factor = np.nonzero(shape.T)
        self.start = np.searchsorted(self.gene, np.arange(shape.shape[1] + 1))
        self.by_factor = np.argsort(self.factor, kind="stable")
        self.shape, self.rate, self.phi = (
            dense[self.factor, self.gene].astype(float) for dense in (shape, rate, phi)
        )
        self.unit_prior, self.log_concentration = (self.shape, self.rate), np.zeros(len(shape))
        self.position, self.theta = flatten(target.shapes, sites), np.array(theta, float, order="C")
        self.fixed: tuple[Structure, np.ndarray] = jax.device_put(
            (target.structure, target.design.covariates)
        )
        mass = {name: 4.0 if name in ("logit_p", "h") else len(theta) / 8 + 1 for name, _ in target.shapes}
        self.tuning = hmc.Tuning(flatten(target.shapes, mass))
        self.list_mutations(target.cells.count)
        self.assign()
        self.mean_phi, self.divergences = self.phi, 0
        self.update_upper()
        self.update_activity()

    @property
    def sites(self) -> Sites:
        return unflatten(self.target.shapes, self.position)

    def dense(self, entries: np.ndarray) -> np.ndarray:
        """From entries to (factors, genes)."""
        table = np.zeros((self.theta.shape[1], len(self.start) - 1), entries.dtype)
        table[self.factor, self.gene] = entries
        return table

    def factor_sums(self, entries: np.ndarray) -> np.ndarray:
        return np.bincount(self.factor, entries)

    def list_mutations(self, counts: np.ndarray) -> None:
        """One entry for each mutation, and the groups of them that block moves act on."""
        cells = self.target.cells
        tumor, gene = (np.repeat(a, counts).astype(np.int32) for a in (cells.tumor, cells.gene))
        self.mutations = sweeps.Mutations(tumor, gene, np.zeros_like(gene))
        free = np.flatnonzero(np.diff(self.start)[gene] == self.theta.shape[1])
        by_gene = free[np.argsort(gene[free], kind="stable")]
        self.by_tumor = free, np.searchsorted(tumor[free], np.arange(len(self.theta) + 1))
        self.by_gene = by_gene, np.r_[0, np.flatnonzero(np.diff(gene[by_gene])) + 1, len(free)]

    def assign(self) -> None:
        sweeps.assign(self.rng, self.mutations, self.theta, self.phi, self.start)
        self.n, self.counts = self.tally(self.mutations)

    def assign_focal(self) -> None:
        """As `assign`, for the mutations that a gated factor can explain. A flip changes no other's odds."""
        free = self.by_tumor[0]
        some = sweeps.Mutations(*(column[free] for column in self.mutations))
        old_n, old_counts = self.tally(some)
        sweeps.assign(self.rng, some, self.theta, self.phi, self.start)
        self.mutations.factor[free] = some.factor
        n, counts = self.tally(some)
        self.n, self.counts = self.n - old_n + n, self.counts - old_counts + counts

    def tally(self, mutations: sweeps.Mutations) -> tuple[np.ndarray, np.ndarray]:
        shape = self.theta.shape
        tallies = sweeps.Tallies(np.zeros(shape, np.int32), np.zeros_like(self.phi), np.zeros(shape[1]))
        sweeps.tally(mutations, tallies, self.start)
        return tallies.n, tallies.weight

    def update_upper(self) -> None:
        design = self.target.design
        self.exposure = 1.0 if design.masks is None else exposure(self.dense(self.phi), design)
        given = hmc.Given(*self.fixed, self.n, np.log(self.exposure + 1e-30).astype(np.float32))
        self.step_size = self.tuning.step_size * self.rng.uniform(0.7, 1.3)
        steps = int(
            np.ceil(min(TRAJECTORY / self.step_size, self.moves.leapfrogs) * self.rng.uniform(0.5, 1.0))
        )
        noise = self.rng.standard_normal(len(self.position), np.float32)
        stride = np.float32(self.step_size) / np.sqrt(self.tuning.mass)
        moved = hmc.transition(
            self.target.shapes, given, self.position, noise, stride, steps, float(np.log(self.rng.random()))
        )
        self.law = hmc.Conditionals(
            *np.asarray(hmc.conditionals(self.target.shapes, given, moved.position), float)
        )
        self.moved = hmc.Transition(*map(np.asarray, moved))
        self.position = self.moved.position
        self.divergences += int(self.moved.diverging)
        self.r = np.exp(self.sites["log_r"].astype(float))

    def update_activity(self) -> None:
        self.b = (self.n > 0) | (self.rng.random(self.n.shape) < self.law.silent_gate)
        self.theta = self.rng.standard_gamma(self.b * (self.r + self.n)) * self.law.theta_scale

    def impute_repeats(self) -> None:
        """Counts given that they are positive: the time of the first event, then a Poisson for the rest."""
        cells = self.target.cells
        rates = sweeps.cell_rates(cells.tumor, cells.gene, self.theta, self.phi, self.start)
        remaining = rates + np.log1p(self.rng.random(len(rates)) * np.expm1(-rates))
        self.list_mutations(1 + self.rng.poisson(np.maximum(remaining, 0.0)))

    def flip_gates(self) -> None:
        first = self.target.structure.n_ungated
        opened = self.rng.random(self.n.shape) < expit(self.law.logits)
        opened[:, :first] = False
        proposal = self.rng.standard_gamma(opened * self.r) * self.law.s
        free, bounds = self.by_tumor
        hit, shares = self.start[self.mutations.gene[free]], self.exposure * np.ones_like(proposal)
        sweeps.flip(self.rng, hit, bounds, self.theta, proposal, self.phi, shares, first)

    def impute_unsequenced(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts off the panels: by tumor and factor, and by entry."""
        design, phi = self.target.design, self.dense(self.phi)
        n = self.rng.poisson(self.theta * np.maximum(1 - self.exposure, 0.0)).astype(np.int32)
        by_panel = np.zeros((len(design.masks), n.shape[1]), int)
        np.add.at(by_panel, design.panel, n)
        counts = np.zeros_like(phi)
        for mask, totals in zip(design.masks, by_panel, strict=True):
            block = np.ix_(totals > 0, mask == 0)
            if phi[block].size:
                chance = phi[block] + 1e-300
                counts[block] += self.rng.multinomial(
                    totals[totals > 0], chance / chance.sum(1, keepdims=True)
                )
        return n, counts[self.factor, self.gene]

    def auxiliaries(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A phantom mutation and a rate ``t`` for each factor, which make its weights independent Gammas.

        ``t ~ Gamma(counts + 1, rate: the weights' sum)`` turns the normalizer into an exponential. The
        phantom, drawn from ``phi``, keeps that proper for a factor with no mutations.
        """
        factors = np.arange(self.theta.shape[1])
        place = np.searchsorted(
            self.phi[self.by_factor].cumsum(), factors + self.rng.uniform(1e-9, 1 - 1e-9, len(factors))
        )
        phantom = np.zeros_like(counts)
        phantom[self.by_factor[place]] = 1
        weight_sum = self.rng.standard_gamma(self.factor_sums(self.shape)) / self.factor_sums(
            self.rate * self.phi
        )
        return phantom, self.rng.standard_gamma(self.factor_sums(counts) + 1) / (weight_sum + 1e-100)

    def concentrate(self, log_concentration: np.ndarray) -> None:
        """Set the concentrations of the last factors, and with them the weights' prior."""
        self.log_concentration[-len(log_concentration) :] = log_concentration
        times = np.exp(self.log_concentration)[self.factor]
        self.shape, self.rate = (times * unit for unit in self.unit_prior)

    def update_concentration(self, counts: np.ndarray, t: np.ndarray) -> None:
        first = len(self.log_concentration) - self.target.structure.n_adaptive
        own = np.flatnonzero(self.factor >= first)
        if len(own):
            columns = (column[own] for column in (*self.unit_prior, counts, t))
            entries = concentration.Entries(self.factor[own] - first, *columns)
            self.concentrate(concentration.update(self.rng, self.log_concentration[first:], entries))

    def update_assignments_and_loadings(self) -> None:
        masked = self.target.design.masks is not None
        flips = self.moves.flips and self.target.structure.n_gated > 0
        if self.target.presence:
            self.impute_repeats()
        if flips:
            self.flip_gates()
        if self.target.presence:
            self.assign()
        elif flips:
            self.assign_focal()
        hidden_n, hidden = self.impute_unsequenced() if masked else (0, 0.0)
        phantom, t = self.auxiliaries(self.counts + hidden)
        added, t = hidden + phantom, t[self.factor]
        self.update_concentration(self.counts + added, t)
        tallies = sweeps.Tallies(
            self.n + hidden_n, self.shape + self.counts + added, self.factor_sums(self.counts + added)
        )
        weights = sweeps.Weights(self.r, self.law.first, self.law.scale, t / (self.rate + t))
        for wanted, groups in (
            (self.moves.tumor_swaps, self.by_tumor),
            (self.moves.gene_swaps, self.by_gene),
        ):
            if wanted:
                sweeps.swap(self.rng, self.mutations, tallies, weights, self.start, *groups)
        sweeps.sweep(self.rng, self.mutations, tallies, weights, self.start, self.moves.sweeps)
        self.n, self.counts = tallies.n - hidden_n, np.rint(tallies.weight - self.shape - added)
        means, drawn = (
            shape / (self.rate + t) for shape in (tallies.weight, self.rng.standard_gamma(tallies.weight))
        )
        self.mean_phi, self.phi = (
            weight / self.factor_sums(weight)[self.factor] for weight in (means, drawn)
        )

    def step(self) -> None:
        """One iteration, from one whole draw to the next."""
        self.update_assignments_and_loadings()
        self.update_upper()
        self.update_activity()

    def take_divergences(self) -> int:
        """How many trajectories have diverged since this was last asked."""
        count, self.divergences = self.divergences, 0
        return count

    def log_density(self) -> float:
        """The log density of the upper block, ``n`` and the genes that were hit, given ``phi``."""
        return float(self.moved.lp + xlogy(self.counts, self.phi).sum() - xlogy(self.n, self.exposure).sum())
