"""What the model takes as given: its sizes, its base measures, and the design of the cohort."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from bayes_cozinb.generative.networks import Layers
from bayes_cozinb.generative.settings import Settings

BROAD_SHAPE = 0.45  # of the weight of a gene with the average background rate
FOCAL_MASS = 10.0  # the sum of a focal factor's Dirichlet parameters, at a concentration of one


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
    broad_prior: Any  # (genes,) Gamma shape of a broad factor's weights
    broad_rate: Any  # (genes,) their Gamma rate; where it is constant, the loadings are Dirichlet
    focal_genes: Any  # (focal genes,) positions among the genes
    focal_prior: Any  # (focal genes,) Dirichlet parameters of a focal factor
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

    @property
    def n_adaptive(self) -> int:
        """The last so many factors learn their concentration: the focal ones, and a lone broad one.

        Several broad factors are centred on a background that was read off the same data, so theirs would
        come out too high.
        """
        return self.settings.hyper.generalized * (self.n_focal + (self.n_broad == 1))

    def weight_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Shape and rate, each (factors, genes), of the Gamma weights that normalize to the loadings.

        The shape is zero off a factor's support. The weights' means sum to one. A factor's concentration
        multiplies both, and is one here.
        """
        shape, rate = np.zeros((2, self.n_factors, len(self.background)))
        shape[: self.n_broad], rate[: self.n_broad] = self.broad_prior, self.broad_rate
        shape[self.n_broad :, self.focal_genes], rate[self.n_broad :] = (
            self.focal_prior,
            self.focal_prior.sum(),
        )
        return shape, rate


def gene_priors(
    background: np.ndarray, n_broad: int, focal_genes: np.ndarray, focal_base: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The default preset's arrays over genes, in the order of `Structure`'s fields.

    A broad weight has the background as its mean, and a shape that grows with its root: long genes vary less
    between factors than short ones, but more than a Dirichlet allows. A lone broad factor *is* the
    background, and centring it on an estimate would use the data twice, so its prior is flat.
    """
    mean = background if n_broad > 1 else np.full(len(background), 1 / len(background))
    shape = BROAD_SHAPE * np.sqrt(len(mean) * mean)
    focal_prior = FOCAL_MASS * focal_base / max(focal_base.sum(), 1e-9)
    background, shape, rate, focal_prior = (
        np.asarray(a, np.float32) for a in (background, shape, shape / mean, focal_prior)
    )
    return background, shape, rate, focal_genes.astype(np.int32), focal_prior


def factor_names(n_broad: int, n_focal: int) -> pd.Index:
    """B1, B2, ... for broad factors and F1, F2, ... for focal ones."""
    names = [f"{kind}{i + 1}" for kind, n in (("B", n_broad), ("F", n_focal)) for i in range(n)]
    return pd.Index(names, dtype=object, name="factor")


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
