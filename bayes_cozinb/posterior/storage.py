"""A posterior as one netCDF file: ArviZ's groups, and further ones that hold the cohort and the predictor."""

import io
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.errors import FitError, InputError
from bayes_cozinb.files import write_atomically
from bayes_cozinb.generative.covariates import Term
from bayes_cozinb.generative.networks import Layers
from bayes_cozinb.generative.settings import Settings
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior.encoder import Encoder
from bayes_cozinb.posterior.export import to_datatree
from bayes_cozinb.posterior.prediction import Predictor
from bayes_cozinb.posterior.result import Posterior

FORMAT = 1
_STRUCTURE_ARRAYS = ("background", "broad_prior", "broad_rate", "focal_genes", "focal_prior", "log_burden")

Arrays = dict[str, Any]


def save(posterior: Posterior, path: str | os.PathLike[str]) -> Path:
    cohort, predictor, structure = posterior.cohort, posterior.predictor, posterior.structure
    model = {name: getattr(structure, name) for name in _STRUCTURE_ARRAYS}
    model |= {f"site_{name}": value for name, value in predictor.sites.items()}
    model |= {f"loadings_{i}": table for i, table in enumerate(predictor.tables)}
    model |= _layer_arrays("decoder", structure.decoder) | _layer_arrays("encoder", predictor.encoder.layers)
    model["embedding"] = predictor.encoder.embedding
    if not all(value is None or np.isfinite(value).all() for value in model.values()):
        raise FitError("The fit holds non-finite values, and was not saved.")

    data = {
        "count": cohort.counts.data,
        "gene": cohort.counts.indices,
        "first": cohort.counts.indptr,
        "exome": cohort.exome,
    }
    data |= {} if cohort.panels is None else {"masks": cohort.panels.masks, "panel": cohort.panels.index}
    tables = {"clinical": cohort.clinical, "ledger": cohort.ledger} | posterior.tables
    record = {
        "info": posterior.info,
        "settings": asdict(structure.settings),
        "terms": predictor.terms,
        "n_broad": structure.n_broad,
        "n_focal": structure.n_focal,
        "presence": bool(cohort.presence),
        "genes_left_out": int(cohort.genes_left_out),
    }
    tree = to_datatree(posterior)
    tree.attrs = {"bayes_cozinb_format": FORMAT, "record": json.dumps(record)}
    tree["model"], tree["cohort"] = _unlabelled(model), _unlabelled(data)
    tree["tables"] = _unlabelled({name: _to_parquet(table) for name, table in tables.items()})
    encoding = {
        node.path: {
            name: {
                "fletcher32": True,
                "zlib": variable.dtype.kind != "f",
                "complevel": 1 * (variable.dtype.kind != "f"),
            }
            for name, variable in node.data_vars.items()
            if variable.ndim and variable.size and variable.dtype.kind in "biuf"
        }
        for node in tree.children.values()
    }
    return write_atomically(path, tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def load(path: str | os.PathLike[str]) -> Posterior:
    if not Path(path).is_file():
        raise InputError(f"There is no saved fit at {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="access") as tree:
            found = tree.attrs.get("bayes_cozinb_format")
            if found is None:
                raise InputError(f"{path} is not a saved bayes_cozinb fit.")
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found}, from a newer bayes_cozinb; this one reads up to {FORMAT}."
                )
            return _posterior(tree.load())
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a saved fit ({str(error).splitlines()[0][:100]})."
        ) from error


def _posterior(tree: xr.DataTree) -> Posterior:
    record = json.loads(tree.attrs["record"])
    model, data, stored = (
        {str(name): value.to_numpy() for name, value in tree[group].data_vars.items()}
        for group in ("model", "cohort", "tables")
    )
    tables = {name: pd.read_parquet(io.BytesIO(content.tobytes())) for name, content in stored.items()}
    summary, draws = tree["summary"].to_dataset(), tree["posterior"].to_dataset().drop_attrs()
    tumors, genes = summary.indexes["tumor"], summary.indexes["gene"]
    cohort = Cohort(
        sparse.csr_array((data["count"], data["gene"], data["first"]), shape=(len(tumors), len(genes))),
        tumors,
        genes,
        tables.pop("clinical"),
        tables.pop("ledger"),
        Panels(data["masks"], data["panel"]) if "masks" in data else None,
        record["presence"],
        record["genes_left_out"],
        data["exome"],
    )
    chosen: dict[str, Any] = record["settings"] | {"covariates": tuple(record["settings"]["covariates"])}
    structure = Structure(
        Settings(**chosen),
        record["n_broad"],
        record["n_focal"],
        **{name: model[name] for name in _STRUCTURE_ARRAYS},
        decoder=_layers("decoder", model),
    )
    predictor = Predictor(
        structure,
        tuple(Term(*term) for term in record["terms"]),
        {name.removeprefix("site_"): value for name, value in model.items() if name.startswith("site_")},
        tuple(model[name] for name in sorted(model) if name.startswith("loadings_")),
        Encoder(_layers("encoder", model), model.get("embedding")),
    )
    stats = tree["svi_trace" if record["info"]["method"] == "svi" else "sample_stats"].to_dataset()
    return Posterior(cohort, predictor, draws, summary, stats, record["info"], tables)


def _unlabelled(arrays: Arrays) -> xr.Dataset:
    present = {name: np.asarray(value) for name, value in arrays.items() if value is not None}
    return xr.Dataset({name: ([f"{name}_axis{i}" for i in range(a.ndim)], a) for name, a in present.items()})


def _layer_arrays(prefix: str, layers: Layers) -> Arrays:
    return {
        f"{prefix}_{part}_{i}": a
        for i, layer in enumerate(layers)
        for part, a in zip(("weights", "bias"), layer, strict=True)
    }


def _layers(prefix: str, arrays: Arrays) -> Layers:
    depth = sum(name.startswith(f"{prefix}_weights_") for name in arrays)
    return tuple((arrays[f"{prefix}_weights_{i}"], arrays[f"{prefix}_bias_{i}"]) for i in range(depth))


def _to_parquet(table: pd.DataFrame) -> np.ndarray:
    """Parquet keeps column types and missing values. A column of mixed types is saved as text."""
    mixed = {
        name: "string"
        for name, column in table.items()
        if pd.api.types.infer_dtype(column).startswith("mixed")
    }
    return np.frombuffer(table.astype(mixed).rename(columns=str).to_parquet(), np.uint8)
