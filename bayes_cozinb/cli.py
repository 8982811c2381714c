"""The command ``cozinb``. Each subcommand imports what it needs, so that the help appears at once."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import bayes_cozinb as cz
from bayes_cozinb.errors import FitError, InputError
from bayes_cozinb.options import Inference, Model, Reading, expanded
from bayes_cozinb.outputs import require_file, require_folder

app = typer.Typer(
    help="Bayesian factors of tumors' somatic mutations, with checks on which results to trust.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Inputs = Annotated[list[Path], Argument(help="Mutation files or folders, or a count matrix.")]
Saved = Annotated[Path, Argument(help="A saved fit, such as fit.nc.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
TableFile = Annotated[Path | None, Option("--output", "-o", help="A .csv or .parquet file.")]
GeneSets = Annotated[Path | None, Option(help="A GMT file of pathways to test in each factor.")]
Strata = Annotated[
    list[str] | None, Option(help="Compare tumors within this clinical column. Default: cancer type.")
]
Format = Annotated[Literal["csv", "parquet"], Option("--format", help="Of the tables.")]


@app.command()
def demo(output: Folder = Path("cozinb-demo"), seed: Annotated[int, Option(min=0)] = 0) -> None:
    """Analyse a simulated cohort, with no download."""
    require_folder(output)
    from bayes_cozinb import demonstration

    cohort, truth = demonstration.simulate_study(seed)
    result = cz.run(cohort, output, seed=seed, announce=_say)
    print(f"{result}\n\n{demonstration.recovery(result.fit, truth)}")


@app.command()
@expanded
def run(
    inputs: Inputs,
    output: Folder,
    *,
    gene_sets: GeneSets = None,
    strata: Strata = None,
    refine: Annotated[
        bool | None, Option(help="Sample from the variational fit. Default: unless the preset is paper.")
    ] = None,
    stability: Annotated[
        bool | None, Option(help="Refit to see which factors repeat. Default: unless the preset is paper.")
    ] = None,
    table_format: Format = "csv",
    reading: Reading,
    model: Model,
    inference: Inference,
) -> None:
    """Read, fit, check and report."""
    require_folder(output)
    steps = {"gene_sets": gene_sets, "strata": strata, "refine": refine, "stability": stability}
    options = {"reading": reading.given(), "table_format": table_format, "announce": _say}
    print(cz.run(inputs, output, **steps, **options, **model.given(), **inference.given()))


@app.command()
@expanded
def inspect(inputs: Inputs, reading: Reading) -> None:
    """Show what the input holds, and what became of each row."""
    from bayes_cozinb.data.ledger import describe

    print(describe(_read(inputs, reading)))


@app.command()
@expanded
def fit(
    inputs: Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The file to save, such as fit.nc.")],
    *,
    init: Annotated[Path | None, Option(help="Sampler: start from this saved fit.")] = None,
    reading: Reading,
    model: Model,
    inference: Inference,
) -> None:
    """Fit the model and save it, with no checks."""
    require_file(output, [*inputs, *reading.files()])
    cohort = _read(inputs, reading, model)
    result = cz.fit(cohort, init=init and cz.load(init), **model.given(), **inference.given())
    print(f"{result}\nSaved {result.save(output)}")


@app.command()
@expanded
def validate(
    inputs: Inputs,
    output: Folder = Path("cozinb-validation"),
    *,
    tumors: Annotated[int, Option(help="Tumors in the subset.")] = 300,
    genes: Annotated[int, Option(help="Its most often mutated genes.")] = 100,
    by: Annotated[str | None, Option(help="Keep the shares of this clinical column.")] = None,
    draws: Annotated[int | None, Option(min=4, help="Draws kept from each chain.")] = None,
    thin: Annotated[int | None, Option(min=1, help="Iterations for each draw.")] = None,
    reading: Reading,
    model: Model,
) -> None:
    """Compare VI with MCMC on a subset."""
    require_folder(output)
    options = {"tumors": tumors, "genes": genes, "by": by, "draws": draws, "thin": thin} | model.given()
    result = cz.validate(_read(inputs, reading, model), folder=output, **options)
    print(f"{result}\n\nSaved both fits and the comparison in {output}")


@app.command()
@expanded
def project(
    saved: Saved,
    inputs: Inputs,
    output: TableFile = None,
    *,
    level: Annotated[float, Option(help="Coverage of the intervals.")] = 0.9,
    reading: Reading,
) -> None:
    """Give new tumors' factor activity, with intervals. Without -o, print it as CSV."""
    from bayes_cozinb.reporting.tables import as_csv, write_table

    if output:
        require_file(output, [saved, *inputs, *reading.files()])
    fitted = cz.load(saved)
    table = fitted.transform(_read(inputs, reading, fitted.posterior.structure.settings), level)
    print(f"Saved {write_table(table, output)}" if output else as_csv(table).rstrip("\n"))


@app.command()
@expanded
def pairs(
    inputs: Annotated[list[Path], Argument(help="A saved fit (.nc), mutation files, or a fit and files.")],
    output: TableFile = None,
    *,
    strata: Strata = None,
    pooled: Annotated[bool, Option("--pooled", help="Use no strata.")] = False,
    genes: Annotated[str | None, Option(help="A number of top genes, or names with commas between.")] = None,
    fdr: Annotated[float, Option(help="The false discovery rate.")] = 0.05,
    level: Annotated[float, Option(help="Coverage of the intervals.")] = 0.9,
    reading: Reading,
) -> None:
    """Find genes that co-occur or exclude each other."""
    from bayes_cozinb.reporting.tables import write_table
    from bayes_cozinb.reporting.terminal import called_pairs

    if pooled and strata:
        raise InputError("--pooled and --strata contradict each other.")
    if output:
        require_file(output, [*inputs, *reading.files()])
    fitted = cz.load(inputs[0]) if inputs[0].suffix.lower() == ".nc" else None
    if fitted:
        cohort = _read(inputs[1:] or fitted.cohort, reading, fitted.posterior.structure.settings)
    else:
        cohort = _read(inputs, reading)
    chosen = genes and (int(genes) if genes.isdecimal() else genes.replace(",", " ").split())
    table = cz.pairs(fitted, cohort, strata=() if pooled else strata, genes=chosen, fdr=fdr, level=level)
    print(called_pairs(table, 40) + (f"\nSaved {write_table(table, output)}" if output else ""))


@app.command()
def report(
    saved: Saved,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The page. Default: the fit's name, with .html.")
    ] = None,
    gene_sets: GeneSets = None,
    strata: Strata = None,
    stability: Annotated[
        bool | None,
        Option(help="Refit, if the fit has no stability yet. Default: unless the preset is paper."),
    ] = None,
    tables: Annotated[Path | None, Option(help="Also write the tables to this folder.")] = None,
    table_format: Format = "csv",
) -> None:
    """Write a saved fit's report, as one HTML file."""
    output = output or saved.parent / f"{saved.stem}.html"
    require_file(output, [saved, *filter(None, [gene_sets])])
    options = {"gene_sets": gene_sets, "strata": strata, "stability": stability}
    print("Saved", cz.report(cz.load(saved), output, tables=tables, table_format=table_format, **options))


@app.command()
def fetch(
    name: Annotated[Literal["tcga"], Argument(help="The cohort: TCGA's public MC3 calls, about 750 MB.")],
    output: Folder = Path("tcga"),
) -> None:
    """Download a public cohort, with its cancer types."""
    import shlex

    from bayes_cozinb.data.fetch import fetch_tcga

    require_folder(output)
    mutations, clinical = map(str, fetch_tcga(output))
    print("Next:", shlex.join(["cozinb", "run", mutations, "--clinical", clinical, "-o", f"{name}-results"]))


def _read(source: Any, reading: Reading, model: Any = None) -> Any:
    """The paper's model is of all mutation classes."""
    return cz.read(source, **{"silent": model is not None and model.preset == "paper"} | reading.given())


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def execute(arguments: list[str] | None = None) -> None:
    """Run one command and exit. A warning or an expected error takes one line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
        try:
            app(arguments, prog_name="cozinb")
        except (InputError, FitError, OSError) as error:
            _say(" ".join(["Error:", *str(error).split(), *getattr(error, "__notes__", ())]))
            sys.exit(1)


def main() -> None:
    """As `execute`, with compiled programs kept between runs. JAX reads the settings on import."""
    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("bayes_cozinb") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    execute()
