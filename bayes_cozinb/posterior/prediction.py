"""New tumors under a fit: their factor activity, and the gene of their next mutation."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.covariates import Term, design_of
from bayes_cozinb.generative.process import FOCAL_SITES, Sites
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.batches import Batch, block_genes, for_projection, in_cohort_order
from bayes_cozinb.posterior.encoder import Encoder, encode

STEPS = 16


class Activity(NamedTuple):
    """Tumors' posteriors. Under an open gate, ``theta`` has this ``mean`` and ``variance``."""

    active: Any  # (..., tumors, factors) P(b = 1)
    mean: Any
    variance: Any
    present: Any  # P(n > 0)
    position: Any  # (..., tumors, 1 + dimensions) mean of logit p, then h
    position_sd: Any


def activity_of(problem: local.Problem, tumors: local.Tumors) -> Activity:
    law = local.law_at(problem, tumors.mean)
    scale, shape = law.posterior_scale, law.r + tumors.count
    ahead, behind = local.law_at(
        problem, local.particles(tumors, jnp.eye(1, tumors.mean.shape[1]))
    ).posterior_scale
    variance = scale**2 * (shape + local.count_variance(tumors, law.r)) + (shape * (ahead - behind) / 2) ** 2
    present = local.count_posterior(problem, tumors).weights.sum(0)
    return Activity(
        sigmoid(tumors.gate), scale * shape, variance, present, tumors.mean, jax.lax.rsqrt(tumors.precision)
    )


@dataclass(frozen=True, eq=False)
class Predictor:
    """An equal mixture of *members*, each a full set of shared parameters.

    A variational fit has one member, its mean. A sampled fit has several from each chain.
    """

    structure: Structure
    terms: tuple[Term, ...]
    sites: Sites  # each (members, ...)
    tables: tuple[np.ndarray, ...]  # for each block of genes, loadings as (members, genes, factors)
    encoder: Encoder

    @cached_property
    def _on_device(self) -> list[Any]:
        shared = jax.device_put((self.structure, self.encoder))
        members = (
            jax.tree.map(lambda a, i=i: a[i], (self.sites, self.tables)) for i in range(len(self.tables[0]))
        )
        return [(*shared, *jax.device_put(member)) for member in members]

    @cached_property
    def used(self) -> np.ndarray:
        """(members, factors): 1, or 0 for a factor that was dropped and has no loadings."""
        return self._exposure(np.ones((1, len(self.structure.background)), np.float32))[:, 0].round()

    def keeping(self, focal: np.ndarray) -> Predictor:
        """The same fit with only these focal factors, counted from zero, and without its encoder."""
        structure = replace(self.structure, n_focal=len(focal))
        if not self.structure.n_focal:
            return replace(self, encoder=Encoder())
        if not len(focal):
            structure = replace(
                structure,
                focal_genes=structure.focal_genes[:0],
                focal_prior=structure.focal_prior[:0],
                decoder=(),
            )
        kept = np.r_[: structure.n_broad, structure.n_broad + focal]
        sites = {
            name: value[:, focal] if name in FOCAL_SITES else value for name, value in self.sites.items()
        }
        dense = np.array(
            [from_tables(self.structure, member)[kept] for member in zip(*self.tables, strict=True)]
        )
        sites = {
            name: value
            for name, value in sites.items()
            if len(focal) or name not in (*FOCAL_SITES, "broad_l")
        }
        return Predictor(
            structure,
            self.terms,
            sites | {"log_r": sites["log_r"][:, kept]},
            to_tables(structure, dense),
            Encoder(),
        )

    def pruned(self) -> Predictor:
        """Without the factors that were dropped."""
        return self.keeping(np.flatnonzero(self.used[0, self.structure.n_broad :]))

    def project(self, cohort: Cohort, steps: int = STEPS) -> Activity:
        """Each member's posterior, (members, tumors, ...), for a cohort on the fit's genes."""
        design = design_of(cohort, self.terms)
        batches = for_projection(self.structure, cohort.counts, design)
        exposure = self.used[:, None] if design.masks is None else self._exposure(design.masks)
        panel = np.zeros_like(batches.tumor) if batches.panel is None else batches.panel
        results = []
        for i in range(len(batches.tumor)):
            batch = jax.device_put(jax.tree.map(lambda a, i=i: a[i], batches._replace(panel=None)))
            log_exposure = np.log(exposure[:, panel[i]] + np.float32(1e-12))
            results.append(
                [
                    _project(*member, batch, log_share, steps, cohort.presence)
                    for member, log_share in zip(self._on_device, log_exposure, strict=True)
                ]
            )
        fields = (
            np.array([[member[f] for member in batch] for batch in results])
            for f in range(len(Activity._fields))
        )
        return Activity(*(in_cohort_order(batches.tumor, f.swapaxes(1, 2)).swapaxes(0, 1) for f in fields))

    def rates(self, theta: np.ndarray, genes: np.ndarray | None = None) -> np.ndarray:
        """The members' mean rates, (tumors, genes), from ``theta`` (members, tumors, factors)."""
        n_genes = len(self.structure.background)
        wanted = np.arange(n_genes) if genes is None else genes
        rates = np.empty((theta.shape[1], len(wanted)), np.float32)
        for (block, factors), table in zip(block_genes(self.structure), self.tables, strict=True):
            here = np.isin(wanted, block)
            rows = table if genes is None else table[:, np.searchsorted(block, wanted[here])]
            rates[:, here] = np.tensordot(theta[..., :factors] / len(theta), rows, ([0, 2], [0, 2]))
        return rates

    def next_mutation(self, cohort: Cohort, steps: int = STEPS) -> np.ndarray:
        """The posterior predictive distribution of each tumor's next mutation, (tumors, genes)."""
        activity = self.project(cohort, steps)
        theta = (activity.active * activity.mean + np.float32(1e-30)) * self.used[:, None]
        return self.rates(theta / theta.sum(-1, keepdims=True))

    def _exposure(self, masks: np.ndarray) -> np.ndarray:
        exposure = np.zeros((len(self.tables[0]), len(masks), self.structure.n_factors), np.float32)
        for (genes, factors), table in zip(block_genes(self.structure), self.tables, strict=True):
            exposure[..., :factors] += masks[:, genes] @ table
        return exposure


def to_tables(structure: Structure, dense: np.ndarray) -> tuple[np.ndarray, ...]:
    """From (..., factors, genes) to one (..., genes, factors) table for each block."""
    blocks = block_genes(structure)
    return tuple(
        np.ascontiguousarray(dense[..., :k, genes].swapaxes(-1, -2), np.float32) for genes, k in blocks
    )


def from_tables(structure: Structure, tables: tuple[Any, ...]) -> np.ndarray:
    dense = np.zeros((structure.n_factors, len(structure.background)))
    for (genes, factors), table in zip(block_genes(structure), tables, strict=True):
        dense[:factors, genes] = np.asarray(table).T
    return dense


@partial(jax.jit, static_argnums=7)
def _project(
    structure: Structure,
    encoder: Encoder,
    sites: Sites,
    tables: tuple[Any, ...],
    batch: Batch,
    log_exposure: Any,
    steps: Any,
    presence: bool,
) -> Activity:
    phi = tuple(table[block.gene] for table, block in zip(tables, batch.blocks, strict=True))
    problem = local.Problem(structure, sites, batch, phi, log_exposure)
    shares = tuple(
        local.empty_shares(b, p.shape[-1], presence) for b, p in zip(batch.blocks, phi, strict=True)
    )
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (STEPS, 1, 1 + structure.n_dimensions)
    )

    def step(i: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        return local.step(problem, *state, jnp.asarray(signs)[i % STEPS])[:2]

    return activity_of(problem, jax.lax.fori_loop(0, steps, step, (encode(encoder, problem), shares))[0])
