import errno
import io
import os
import re
import shutil
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pandas as pd
import pytest

import bayes_cozinb as cz
from bayes_cozinb import api, cli, demonstration, pipeline, questions
from bayes_cozinb.data import fetch

SHORT = ("--draws", 60, "--warmup", 50, "--thin", 1)


def cozinb(*arguments):
    """The exit status and what was printed, in this process, so that nothing compiles twice."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        cli.execute(list(map(str, arguments)))
    return stop.value.code, out.getvalue(), err.getvalue()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def inputs(planted, tmp_path_factory):
    cohort, truth = planted
    folder = tmp_path_factory.mktemp("inputs")
    counts = pd.DataFrame(cohort.counts.toarray(), cohort.tumors, cohort.genes)
    counts.to_csv(folder / "counts.csv")
    counts[:20].rename(index={"T0001": "=1+1"}).to_csv(folder / "new.csv")
    (truth.theta.F1 > 0).map({True: "A", False: "B"}).rename("arm").to_csv(folder / "clinical.csv")
    (folder / "sets.gmt").write_text("\t".join(["planted", "", *truth.phi.loc["F1"].nlargest(5).index]))
    return folder


@pytest.fixture(scope="module")
def finished(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "out"
    extras = ("--clinical", inputs / "clinical.csv", "--gene-sets", inputs / "sets.gmt")
    status, out, err = cozinb("run", inputs / "counts.csv", "-o", folder, *extras, *SHORT)
    assert status == 0, err
    return folder, out


@pytest.fixture
def earlier(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out")


@pytest.fixture
def fits(monkeypatch, vi):
    """Stands in for fitting, and records what each fit was given."""
    calls = []
    monkeypatch.setattr(api, "fit", lambda cohort, **options: calls.append((cohort, options)) or vi)
    return calls


def test_run_refines_checks_and_writes_everything(finished, planted):
    folder, out = finished
    expected = {name for name in pipeline.FILES if not name.endswith(".parquet")}
    assert {path.name for path in folder.iterdir()} == expected - {"pairs_by_group.csv"}
    factors = pd.read_csv(folder / "factors.csv")
    assert set(factors.interval) == {"90% MCMC from a fitted start"}
    for name in ("F1", "F2", "F3", "F4"):
        gene = planted[1].phi.loc[name].idxmax()
        assert gene in out
        assert factors.top_genes[factors.kind == "focal"].str.contains(gene).any()
    assert "reproducible" in set(factors.stability)


def test_report_of_the_saved_fit_is_the_same_page_and_tables(finished, tmp_path):
    folder = finished[0]
    assert cozinb("report", folder / "fit.nc", "-o", tmp_path / "report.html", "--tables", tmp_path)[0] == 0
    original = contents(folder)
    assert [name for name in original if contents(tmp_path).get(name) != original[name]] == ["fit.nc"]


def test_a_rerun_leaves_no_stale_table_and_spares_other_files(earlier, inputs, fits):
    (earlier / "notes.csv").write_text("mine")
    options = ("--no-refine", "--no-stability", "--format", "parquet")
    assert cozinb("run", inputs / "counts.csv", "-o", earlier, *options)[0] == 0
    assert [path.name for path in earlier.glob("*.csv")] == ["notes.csv"]
    assert set(pd.read_parquet(earlier / "factors.parquet").interval) == {"90% variational"}
    assert not (earlier / "comparison.parquet").exists()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_run_keeps_its_fit_and_the_earlier_results(earlier, inputs, fits, monkeypatch, error):
    def fail(*_):
        raise error

    before = contents(earlier)
    monkeypatch.setattr(
        *((pipeline, "write_page") if isinstance(error, OSError) else (questions, "gather")), fail
    )
    status, _, err = cozinb("run", inputs / "counts.csv", "-o", earlier, "--no-refine", "--no-stability")
    assert status != 0
    assert contents(earlier) == before
    assert cz.load(earlier / "unfinished" / "fit.nc").method == "svi"
    if isinstance(error, OSError):
        assert "No space left" in err.splitlines()[-1]
        assert "unfinished" in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run counts.csv -o counts.csv/out", "not a folder"),
        ("run missing.maf -o out", "missing.maf"),
        ("run counts.csv -o out --draws 2", "draws"),
        ("run counts.csv -o out --strata stage", "stage"),
        ("run counts.csv -o out --gene-sets missing.gmt", "missing.gmt"),
        ("run counts.csv -o out --method mcmc --refine", "refine"),
        ("run counts.csv -o out --column Case", "ROLE=NAME"),
        ("run counts.csv -o mine", "would be replaced"),
        ("run counts.csv -o mine --clinical mine/tumors.csv", "is an input"),
        ("fit counts.csv -o counts.csv", "is an input"),
        ("fit counts.csv -o mine", "is a folder"),
        ("validate counts.csv -o counts.csv", "not a folder"),
        ("report counts.csv", "not a saved fit"),
        ("pairs counts.csv --pooled --strata arm", "contradict"),
    ],
)
def test_refusals_take_one_line_and_come_before_any_fit(
    inputs, tmp_path, monkeypatch, fits, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    os.mkdir("mine")
    shutil.copy(inputs / "counts.csv", ".")
    shutil.copy(inputs / "clinical.csv", "mine/tumors.csv")
    status, _, err = cozinb(*arguments.split())
    assert (status, len(err.splitlines()), fits) == (1, 1, [])
    assert cause in err
    assert sorted(os.listdir()) == ["counts.csv", "mine"]


def test_fit_passes_options_on_and_the_papers_preset_reads_all_classes(tmp_path, fits):
    maf = tmp_path / "calls.tsv"
    maf.write_text("Who\tHugo_Symbol\tVariant_Classification\na\tTP53\tSilent\nb\tKRAS\tMissense_Mutation\n")
    common = ("fit", maf, "--column", "tumor=Who", "-o", tmp_path / "fit.nc")
    for options in ("--factors 7 --covariate age", "--preset paper", "--preset paper --no-silent"):
        assert cozinb(*common, *options.split())[0] == 0
    assert [cohort.burden.sum() for cohort, _ in fits] == [1, 2, 1]
    assert fits[0][1] == {"factors": 7, "covariates": ["age"], "seed": 0, "method": "svi", "init": None}
    assert cz.load(tmp_path / "fit.nc").method == "svi"


def test_the_papers_preset_is_not_refined_unless_asked(inputs, tmp_path, fits):
    assert cozinb("run", inputs / "counts.csv", "-o", tmp_path, "--preset", "paper", "--no-stability")[0] == 0
    assert cz.load(tmp_path / "fit.nc").method == "svi"


def test_project_prints_activity_with_ids_as_text(vi, inputs, tmp_path):
    status, out, _ = cozinb("project", vi.save(tmp_path / "fit.nc"), inputs / "new.csv")
    table = pd.read_csv(io.StringIO(out))
    assert (status, table.tumor[0], table.tumor.nunique()) == (0, "'=1+1", 20)
    assert table["mean"].to_numpy() == pytest.approx(vi.transform(inputs / "new.csv")["mean"], rel=1e-4)


def test_pairs_of_a_fit_and_of_a_file_agree(finished, inputs, tmp_path):
    assert cozinb("pairs", finished[0] / "fit.nc", "--genes", 12, "-o", tmp_path / "a.csv")[0] == 0
    status, out, _ = cozinb("pairs", inputs / "counts.csv", "--genes", 12, "-o", tmp_path / "b.csv")
    with_fit, alone = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert (status, len(alone)) == (0, 66)
    assert f"{alone.gene_a[0]}, {alone.gene_b[0]}" in out
    pd.testing.assert_frame_equal(with_fit.drop(columns=["expected_by_fit", "share_explained"]), alone)


def test_fetch_prints_the_next_command(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "fetch_tcga", lambda folder: (folder / "a b.maf", folder / "types.tsv"))
    assert f"cozinb run '{tmp_path}/a b.maf' --clinical" in cozinb("fetch", "tcga", "-o", tmp_path)[1]


def test_a_warning_takes_one_line(inputs, monkeypatch):
    monkeypatch.setattr(
        cli, "_read", lambda *_: warnings.warn("Odd.", stacklevel=1) or cz.read(inputs / "new.csv")
    )
    assert cozinb("inspect", "anything")[2] == "Warning: Odd.\n"


@pytest.mark.parametrize(("command", "unused"), [("--help", "numpy"), ("inspect", "jax")])
def test_quick_commands_skip_slow_imports(inputs, command, unused):
    call = [sys.executable, "-X", "importtime", "-m", "bayes_cozinb", command, inputs / "counts.csv"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    assert "tumors" in done.stdout
    assert unused not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("own", [{}, {"JAX_COMPILATION_CACHE_DIR": "mine"}])
def test_the_command_sets_a_cache_unless_the_user_has(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    monkeypatch.setattr(cli, "execute", lambda: None)
    cli.main()
    assert ("mine" if own else "bayes_cozinb") in os.environ["JAX_COMPILATION_CACHE_DIR"]


def test_demo_reports_how_well_the_planted_factors_came_back(planted, finished, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(demonstration, "simulate", lambda *_, **__: planted)
    done = SimpleNamespace(fit=cz.load(finished[0] / "fit.nc"))
    monkeypatch.setattr(pipeline, "run", lambda cohort, *_, **__: given.append(cohort) or done)
    cosines = re.findall(r"F\d+ at (\d\.\d+)", cozinb("demo", "-o", tmp_path)[1])
    assert [float(cosine) > 0.9 for cosine in cosines] == [True] * 4
    assert list(given[0].clinical) == ["response", "batch"]


def test_validate_writes_both_fits(inputs, vi, refined, tmp_path, monkeypatch):
    sizes = []

    def fit(cohort, method="svi", **_):
        sizes.append(cohort.counts.shape)
        return vi if method == "svi" else refined

    monkeypatch.setattr(api, "fit", fit)
    status, out, _ = cozinb("validate", inputs / "counts.csv", "-o", tmp_path, "--tumors", 50, "--genes", 20)
    assert (status, sizes) == (0, [(50, 20)] * 2)
    assert "VI against MCMC" in out
    assert {"svi.nc", "mcmc.nc", "comparison.csv"} <= set(contents(tmp_path))
