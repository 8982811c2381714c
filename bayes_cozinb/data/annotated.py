"""Cohorts to and from AnnData."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.data.ledger import Ledger, after_subset
from bayes_cozinb.data.matrix import TUMOR_ROWS, Matrix
from bayes_cozinb.errors import InputError


def _anndata() -> Any:
    try:
        import anndata
    except ImportError as error:
        raise InputError("AnnData needs the anndata package: pip install anndata.") from error
    return anndata


def is_anndata(source: object) -> bool:
    return all(hasattr(source, name) for name in ("obs", "var", "X", "uns"))


def read_h5ad(path: Path) -> Any:
    anndata = _anndata()
    try:
        return anndata.read_h5ad(path)
    except (OSError, KeyError, TypeError) as error:
        raise InputError(f"{path.name} is truncated, corrupt or not an AnnData file.") from error


def to_anndata(cohort: Cohort) -> Any:
    """Masks go in ``varm`` and each tumor's mask in ``obsm``, so that slicing keeps them aligned."""
    panels = cohort.panels or Panels(np.ones((1, len(cohort.genes))), np.zeros(len(cohort.tumors)))
    obs = cohort.clinical.copy()
    for name in obs.columns[obs.dtypes == object]:  # noqa: E721
        obs[name] = obs[name].astype("category")  # h5ad cannot hold text with gaps otherwise
    return _anndata().AnnData(
        X=sparse.csr_matrix(cohort.counts, copy=True),
        obs=obs.rename_axis(None if "tumor" in obs else "tumor"),
        var=pd.DataFrame(index=cohort.genes),
        obsm={"panel": panels.index[:, None].copy(), "exome": cohort.exome[:, None].copy()},
        varm={"panel_masks": panels.masks.T.copy()},
        uns={
            "cozinb": {
                "presence": cohort.presence,
                "shape": np.array(cohort.counts.shape),
                "genes_left_out": cohort.genes_left_out,
                "ledger": cohort.ledger.to_json(orient="values"),
            }
        },
    )


def as_matrix(data: Any, source: str) -> Matrix:
    if data.X is None:
        raise InputError(f"{source} has no counts in X.")
    values = sparse.csr_array(data.to_memory().X if data.isbacked else data.X, dtype=float, copy=True)
    return Matrix(source, values, list(data.obs_names), list(data.var_names), "", usual=TUMOR_ROWS)


def is_ours(data: Any) -> bool:
    return "cozinb" in data.uns and "panel_masks" in data.varm and "panel" in data.obsm


def restore(data: Any) -> Cohort:
    """The cohort that ``to_anndata`` wrote, allowing for any slicing since."""
    saved = data.uns["cozinb"]
    removed = max(int(saved["shape"][1]) - data.n_vars, 0)
    ledger = Ledger()
    ledger.entries = [tuple(entry) for entry in json.loads(saved["ledger"])]
    cohort = Cohort(
        as_matrix(data, "The AnnData").values,
        data.obs_names,
        data.var_names,
        data.obs,
        ledger.frame(),
        Panels(np.asarray(data.varm["panel_masks"]).T, np.ravel(data.obsm["panel"])).compact(),
        bool(saved["presence"]),
        int(saved["genes_left_out"]) + removed,
        np.ravel(data.obsm["exome"]) & (removed == 0),
    )
    if data.shape == tuple(saved["shape"]):
        return cohort
    return replace(
        cohort, ledger=after_subset(cohort.ledger, data.n_obs, data.n_vars, int(cohort.burden.sum()))
    )
