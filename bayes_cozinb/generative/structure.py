"""What the model takes as given: its sizes, its base measures, and the design of the cohort."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from bayes_cozinb.generative.networks import Layers
from bayes_cozinb.generative.settings import Settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Structure:
    """The quantities that neither inference method samples.

    Factors come in a fixed order: the broad ones, which load on every gene, then the focal ones, which
    load on ``focal_genes`` only. The last ``n_gated`` factors have gates.
    """

    settings: Settings = field(metadata={"static": True})
    n_broad: int = field(metadata={"static": True})
    n_focal: int = field(metadata={"static": True})
    background: Any  # (genes,) the passenger rate w, which sums to one
    broad_prior: Any  # (genes,) Dirichlet concentration of a broad factor
    focal_genes: Any  # (focal genes,) positions among the genes
    focal_prior: Any  # (focal genes,) Dirichlet concentration of a focal factor
    log_burden: Any  # () log of a typical tumor's burden
    decoder: Layers = ()

    @property
    def n_factors(self) -> int:
        return self.n_broad + self.n_focal

    @property
    def n_gated(self) -> int:
        if not self.settings.gates:
            return 0
        return self.n_focal if self.settings.hyper.generalized else self.n_factors

    @property
    def n_ungated(self) -> int:
        return self.n_factors - self.n_gated

    @property
    def n_dimensions(self) -> int:
        return self.settings.hyper.dimensions if self.n_gated else 0

    def concentration(self) -> np.ndarray:
        """The loadings' Dirichlet concentration, (factors, genes); zero off a factor's support."""
        prior = np.zeros((self.n_factors, len(self.background)))
        prior[: self.n_broad] = self.broad_prior
        prior[self.n_broad :, self.focal_genes] = self.focal_prior
        return prior


class Design(NamedTuple):
    """What is known of each tumor before its mutations are seen."""

    covariates: Any  # (tumors, columns), centred
    masks: Any = None  # (panels, genes) of 0 and 1; None when every gene was sequenced
    panel: Any = None  # (tumors,) rows of masks


class Cells(NamedTuple):
    """The non-zero entries of a count matrix."""

    tumor: Any
    gene: Any
    count: Any
