"""Keeping a chain's draws. Each is aligned to the chain's running mean before it is stored or summed."""

from collections import defaultdict
from typing import Any

import numpy as np

from bayes_cozinb.generative.correlation import gate_correlation
from bayes_cozinb.inference.gibbs import Chain
from bayes_cozinb.posterior.alignment import Profiles, permutation, similarity
from bayes_cozinb.posterior.assembly import LIVE_MUTATIONS, Kept, Run
from bayes_cozinb.posterior.prediction import to_tables

MEMBERS = 3  # from each chain
_LOCAL = ("logit_p", "h")


class Recorder:
    """``probes`` are the (tumors, genes) of the cells whose fitted rates are kept."""

    def __init__(self, chain: Chain, kept: Kept, probes: tuple[np.ndarray, np.ndarray], n_draws: int) -> None:
        self.chain, self.kept, self.probes = chain, kept, probes
        self.ends = np.linspace(0, n_draws, min(MEMBERS, n_draws) + 1).astype(int)
        self.sites: dict[str, list[Any]] = defaultdict(list)
        self.draws: dict[str, list[Any]] = defaultdict(list)
        self.stats: dict[str, list[Any]] = defaultdict(list)
        self.sums: dict[str, Any] = defaultdict(float)
        self.orders: list[np.ndarray] = []
        self.members: list[Any] = []
        self.reference, self.window, self.mutations = chain.dense(chain.mean_phi), 0.0, chain.n.sum(0) + 0.0

    def add(self) -> None:
        chain, structure = self.chain, self.chain.target.structure
        mean_phi, phi, mutations = chain.dense(chain.mean_phi), chain.dense(chain.phi), chain.n.sum(0)
        cosines = similarity(
            *(Profiles(p, structure.background, structure.n_broad) for p in (self.reference, mean_phi))
        )
        order = permutation(
            cosines, *(np.minimum(m / LIVE_MUTATIONS, 1) for m in (self.mutations, mutations))
        )
        self.orders.append(order)
        mean_phi, phi, theta, b = mean_phi[order], phi[order], chain.theta.T[order], chain.b.T[order]
        self.reference += (mean_phi - self.reference) / len(self.orders)
        self.mutations += (mutations[order] - self.mutations) / len(self.orders)

        sites = chain.sites
        draws = {
            "phi": np.float32(phi[:, self.kept.genes]),
            "theta": np.float32(theta[:, self.kept.tumors]),
            "b": np.int8(b[:, self.kept.tumors]),
            "expected_count": np.float32(mutations[order] / len(chain.n)),
            "concentration": np.float32(np.exp(chain.log_concentration[order])),
            "prevalence": np.float32((chain.n > 0).mean(0)[order]),
        }
        stats = {
            "lp": chain.log_density(),
            "energy": chain.moved.energy,
            "diverging": chain.take_divergences() > 0,
            "acceptance_rate": chain.moved.acceptance_rate,
            "step_size": chain.tuning.step_size,
            "live_factors": (mutations >= LIVE_MUTATIONS).sum(),
            "fitted_rate": np.float32((theta[:, self.probes[0]] * phi[:, self.probes[1]]).sum(0)),
        }
        for store, values in ((self.sites, sites), (self.draws, draws), (self.stats, stats)):
            for name in values.keys() - {"h"}:
                store[name].append(np.array(values[name]))
        for name, value in (
            ("phi", phi),
            ("phi_square", phi**2),
            ("theta", theta),
            ("theta_square", theta**2),
            ("b", b),
        ):
            self.sums[name] += value

        # A member's loadings are a mean over its part of the chain: one draw's noise would cost predictions.
        self.window += mean_phi
        if len(self.orders) in self.ends:
            size = np.diff(self.ends)[len(self.members)]
            shared = {name: value.copy() for name, value in sites.items() if name not in _LOCAL}
            self.members.append((shared, to_tables(structure, self.window[np.argsort(order)] / size), order))
            self.window = 0.0

    def finish(self) -> tuple[Run, dict[str, np.ndarray]]:
        sites, draws, stats = (
            {name: np.array(store[name]) for name in sorted(store)}
            for store in (self.sites, self.draws, self.stats)
        )
        moments = {name: total / len(self.orders) for name, total in self.sums.items()}
        return Run(
            sites,
            gate_correlation(self.chain.target.structure, sites),
            np.array(self.orders),
            draws,
            moments,
            self.members,
        ), stats
