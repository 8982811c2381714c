"""Every experiment of the paper, against its baselines. Finished steps are kept, so a rerun resumes.

python -m analysis.paper DATA_FOLDER [--output FOLDER] [--quick]
"""

import io
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from joblib import Memory, Parallel, cpu_count, delayed
from matplotlib.figure import Figure

from analysis.paper import (
    ablation,
    baseline_gain,
    case_studies,
    classification,
    factor_use,
    features,
    held_out,
)
from analysis.paper.study import Study
from bayes_cozinb.files import write_atomically
from bayes_cozinb.reporting.tables import write_table

FITS = ("paper", "default", "refined")


def _step(study: Study, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore" if study.quick else None):
        result = Memory(study.output / "steps", verbose=0).cache(function)(study, *arguments)
    label = " ".join(str(value) for value in arguments if isinstance(value, str | int))
    print(f"{function.__name__} {label}: {time.perf_counter() - began:.0f} s", flush=True)
    return result


def each(study: Study, function: Callable[..., Any], cases: Iterable[Any] | dict[Any, Any]) -> dict[Any, Any]:
    """``function(study, *case)`` by case, on up to four cores; or by key, for a dict of last arguments."""
    if isinstance(cases, dict):
        arguments = {key: (value,) for key, value in cases.items()}
    else:
        arguments = {case: case if isinstance(case, tuple) else (case,) for case in cases}
    jobs = (delayed(_step)(study, function, values) for values in arguments.values())
    return dict(zip(arguments, Parallel(min(cpu_count(), 4), batch_size=1)(jobs), strict=True))


def save(study: Study, **results: pd.DataFrame | Figure) -> None:
    for name, result in results.items():
        if isinstance(result, Figure):
            result.savefig(image := io.BytesIO(), dpi=110)
            write_atomically(study.output / f"{name}.png", image.getvalue())
        else:
            write_table(result.round(4), study.output / f"{name}.csv")


def stacked(tables: dict[str, pd.DataFrame], name: str = "fit") -> pd.DataFrame:
    return pd.concat(tables, names=[name]).reset_index(0).reset_index(drop=True)


def baselines(study: Study) -> None:
    ours = each(study, baseline_gain.product_score, ["default"])  # the refined fit starts from it
    ours |= each(study, baseline_gain.product_score, ["paper", "refined"])
    grids = {name: range(1 if study.quick else len(b.grid)) for name, b in baseline_gain.BASELINES.items()}
    tried = each(study, baseline_gain.scores, [(name, i, True) for name in grids for i in grids[name]])
    chosen = baseline_gain.choose({case[:2]: found for case, found in tried.items()})
    cases = dict.fromkeys(
        (name, int(i), False) for name, i in zip(chosen.baseline, chosen.choice, strict=True)
    )
    final = {case[:2]: found for case, found in each(study, baseline_gain.scores, list(cases)).items()}
    save(study, gain=baseline_gain.table(chosen, final, ours))


def ablations(study: Study) -> None:
    save(study, ablation=ablation.table(each(study, ablation.variant_score, ablation.VARIANTS)))


def perplexity_and_precision(study: Study) -> None:
    found = each(study, held_out.measure, held_out.cases(study))
    precision = held_out.precision_table(found)
    save(study, table2=held_out.perplexity_table(found), figure3_table=precision)
    save(study, figure3=held_out.precision_figure(precision))


def biology(study: Study) -> None:
    activity, groups = each(study, features.activities, FITS), _step(study, features.subnetworks, ())
    sets = {f"factors, {name}": [features.from_factors(t) for t in pair] for name, pair in activity.items()}
    sets |= {"subnetworks": features.from_subnetworks(study, groups), "genes": features.from_genes(study)}
    svms = stacked(each(study, classification.one_against_rest, sets), "features")
    accuracy = classification.accuracy_table(each(study, classification.right_type, sets))
    save(study, figure4_table=svms, figure4=classification.figure(svms), accuracy=accuracy)

    del activity["default"]
    fitted = {name: pair[0] for name, pair in activity.items()}
    use = stacked({name: factor_use.use_by_type(study, table) for name, table in fitted.items()})
    summary = [
        {"fit": name}
        | factor_use.concentration(study, name, table)
        | case_studies.rank_distance(study, name, table)
        for name, table in fitted.items()
    ]
    save(
        study,
        figure5_table=use,
        figure5=factor_use.figure(use),
        kegg=factor_use.kegg(study, fitted, groups["BRCA"]),
        factor_summary=pd.DataFrame(summary),
        importance=stacked(
            {name: case_studies.importance(study, name, pair) for name, pair in activity.items()}
        ),
        use_and_burden=stacked({name: case_studies.use_and_burden(study, t) for name, t in fitted.items()}),
        named_pairs=case_studies.named_pairs(study),
        figures6and7=case_studies.figure(study, fitted),
    )


def main(data: Path, output: Path = Path("out/paper"), quick: bool = False) -> None:
    """DATA holds tcga/ and annotations/. --quick runs a small version of each step, as a test."""
    study, began = (
        Study(data.resolve(), (output / "quick" if quick else output).resolve(), quick),
        time.perf_counter(),
    )
    for experiment in (baselines, ablations, biology, perplexity_and_precision):
        experiment(study)
    print(
        f"Tables and figures are in {study.output}, after {(time.perf_counter() - began) / 60:.0f} minutes."
    )


if __name__ == "__main__":
    typer.run(main)
