"""Seconds and peak memory of every public call and command, cold and warm, on five inputs. Needs Linux.

python -m analysis.benchmark DATA_FOLDER [--only INPUT] [--skip STEP] [--no-calls] [--no-commands]

A call is cold the first time in a process, and warm the second. A command is cold with an empty cache of
compiled programs, and warm with the cache that it left. What takes over a minute cold is not repeated.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import typer

import bayes_cozinb as cz

REPEAT_UP_TO, NEW_TUMORS = 60, 500
SHORT_CHAINS = {"draws": 100, "thin": 1}  # the sampler sees 300 tumors of any input; its time is its length
SIMULATED: dict[str, dict[str, Any]] = {
    "exome-10k": {"kind": "exome", "tumors": 10_000, "genes": 19_000},
    "exome-100k": {"kind": "exome", "tumors": 100_000, "genes": 19_000},
    "panel-25k": {"kind": "panel", "tumors": 25_000, "genes": 500, "panels": 3},
    "panel-250k": {"kind": "panel", "tumors": 250_000, "genes": 500, "panels": 3},
}
REAL = {
    "laml": ("formats/tcga_laml.maf.gz", "formats/tcga_laml_annot.tsv", "FAB_classification"),
    "study": ("formats/cbioportal_nsclc_pd1_msk_2018", None, "SEX"),
    "tcga": ("tcga/mutations.maf.gz", "tcga/clinical.tsv", "cancer_type"),
}


class Input(NamedTuple):
    source: Path
    clinical: Path | None
    group: str  # a clinical column
    gene_sets: Path
    new: Path  # a file of some of its tumors


def prepare(name: str, data: Path, folder: Path) -> Input:
    if name in REAL:
        source, clinical, group = REAL[name]
        given = Input(
            data / source, clinical and data / clinical, group, data / "annotations/kegg.gmt", folder
        )
    else:
        given = Input(folder / "study", None, "ARM", folder / "sets.gmt", folder)
        write_study(cz.simulate(factors=12, seed=7, **SIMULATED[name])[0], given)
    given = given._replace(new=folder / "new.tsv")
    calls_of(cz.select(cz.read(given.source), NEW_TUMORS, None)).to_csv(given.new, sep="\t", index=False)
    return given


def calls_of(cohort: Any) -> pd.DataFrame:
    cells = cohort.counts.tocoo()
    columns = {"Tumor_Sample_Barcode": (cells.row, cohort.tumors), "Hugo_Symbol": (cells.col, cohort.genes)}
    return pd.DataFrame(
        {name: pd.Categorical.from_codes(at.repeat(cells.data), ids) for name, (at, ids) in columns.items()}
    )


def write_study(cohort: Any, given: Input) -> None:
    """As cBioPortal has it, with a random clinical column and random gene sets."""
    rng, folder = np.random.default_rng(0), given.source
    folder.mkdir()
    calls_of(cohort).to_csv(folder / "data_mutations.txt", sep="\t", index=False)
    clinical = cohort.clinical.rename(columns={"panel": "GENE_PANEL"})
    clinical["ARM"] = rng.choice(list("ABCD"), len(clinical))
    clinical.to_csv(folder / "data_clinical_sample.txt", sep="\t", index_label="SAMPLE_ID")
    (folder / "case_lists").mkdir()
    (folder / "case_lists/cases_sequenced.txt").write_text("case_list_ids: " + "\t".join(cohort.tumors))
    for i, mask in enumerate(cohort.panels.masks if cohort.panels else (), 1):
        genes = "\t".join(cohort.genes[mask])
        (folder / f"data_gene_panel_P{i}.txt").write_text(f"stable_id: P{i}\ngene_list: {genes}\n")
    sets = ("\t".join([f"set{i}", "", *rng.choice(cohort.genes, 50, replace=False)]) for i in range(200))
    given.gene_sets.write_text("\n".join(sets))


def calls(given: Input, folder: Path, kept: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each step's result is in ``kept`` before the next is asked for. ``cz.run`` is timed as a command."""
    yield "import", lambda: [getattr(cz, name) for name in cz.__all__]
    yield "read", partial(cz.read, given.source, clinical=given.clinical)
    cohort, new = kept["read"], cz.read(given.new)
    yield "select", partial(cz.select, cohort)
    yield "simulate", partial(cz.simulate, tumors=len(cohort.tumors), genes=len(cohort.genes), passengers=5)
    yield "fit", partial(cz.fit, cohort)
    yield "refine", kept["fit"].refine
    fit = kept.get("refine", kept["fit"])
    yield "stability", lambda: (fit.posterior.tables.pop("stability", None), fit.stability())
    yield "factors", partial(fit.factors, stability=False)
    for name in ("loadings", "correlation", "tumors", "activity", "to_inference_data"):
        yield name, getattr(fit, name)
    yield "transform", partial(fit.transform, new)
    yield "predict", partial(fit.predict, new)
    yield "score", partial(cz.score, fit, new)
    yield "save", partial(fit.save, folder / "api.nc")
    yield "load", partial(cz.load, folder / "api.nc")
    for name in ("check", "pairs", "associate"):
        yield name, partial(getattr(cz, name), fit)
    yield "enrich", partial(cz.enrich, fit, given.gene_sets)
    plots = {name: (fit,) for name in ("top_genes", "r_forest", "burden", "correlation", "svi_trace")}
    plots |= {"activity": (fit, given.group)} | ({"checks": (kept["check"],)} if "check" in kept else {})
    if "refine" in kept:
        yield "diagnose", partial(cz.diagnose, fit)
        yield "compare", partial(cz.compare, kept["fit"], fit)
        plots |= {"rank": (fit,), "trace": (fit,), "comparison": (kept["compare"],)}
    yield "plots", lambda: [getattr(cz.plot, name)(*of).savefig(BytesIO()) for name, of in plots.items()]
    yield "report", partial(cz.report, fit, folder / "api.html", stability=False)
    yield "validate", partial(cz.validate, cohort, **SHORT_CHAINS)


def commands(given: Input, folder: Path) -> dict[str, list[Any]]:
    """``fetch`` is left out, since its time is the network's."""
    source, saved = (
        [given.source, *(["--clinical", given.clinical] if given.clinical else [])],
        folder / "fit.nc",
    )
    return {
        "--help": [],
        "inspect": source,
        "fit": [*source, "-o", saved],
        "project": [saved, given.new, "-o", folder / "activity.csv"],
        "pairs": source,
        "report": [saved, "--no-stability"],
        "run": [*source, "--gene-sets", given.gene_sets, "-o", folder / "run"],
        "validate": [*source, "-o", folder / "validation", *(f"--{k}={v}" for k, v in SHORT_CHAINS.items())],
        "demo": ["-o", folder / "demo"],
    }


def measure(step: str, job: Callable[[], float]) -> dict[str, Any]:
    """``job`` returns its peak memory in kB."""
    row: dict[str, Any] = {"step": step, "gb": 0.0}
    for state in ("cold", "warm"):
        began = time.perf_counter()
        row["gb"] = max(row["gb"], job() * 1024 / 1e9)
        row[state] = time.perf_counter() - began
        if row[state] > REPEAT_UP_TO:
            break
    print(step, *(f"{key} {row[key]:.2f}" for key in list(row)[1:]), flush=True)
    return row


def time_calls(given: Input, folder: Path, skip: list[str]) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    kept: dict[str, Any] = {}

    def job(name: str, call: Callable[[], Any]) -> float:
        kept.pop(name, None)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        result = call()
        if name in ("read", "fit", "refine", "check", "compare"):
            kept[name] = result
        return float(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    steps = ((name, call) for name, call in calls(given, folder, kept) if name not in skip)
    return [measure(name, partial(job, name, call)) for name, call in steps]


def time_commands(given: Input, folder: Path, skip: list[str]) -> list[dict[str, Any]]:
    def job(name: str, arguments: list[Any]) -> float:
        cache = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache of {name}")}
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "bayes_cozinb", name, *arguments]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log, env=cache).pid, 0)
        if status:
            raise RuntimeError((folder / "log").read_text())
        return usage.ru_maxrss

    steps = {name: rest for name, rest in commands(given, folder).items() if f"cozinb {name}" not in skip}
    return [measure(f"cozinb {name}", partial(job, name, rest)) for name, rest in steps.items()]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(
    data: Path,
    only: list[str] | None = None,
    skip: list[str] | None = None,
    calls: bool = True,
    commands: bool = True,
) -> None:
    """The inputs are laml, study, tcga, exome-100k and panel-250k, and a tenth of the last two."""
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    tables = {}
    for name in only or [*REAL, *SIMULATED]:
        print(name, flush=True)
        with TemporaryDirectory() as folder:
            given = in_new_process(prepare, name, data, Path(folder))
            timers = [time_calls] * calls + [time_commands] * commands
            rows = [row for timer in timers for row in in_new_process(timer, given, Path(folder), skip or [])]
        tables[name] = pd.DataFrame(rows).set_index("step")[["cold", "warm", "gb"]]
    print(pd.concat(tables, axis=1).round(2).to_string())


if __name__ == "__main__":
    typer.run(main)
