"""The docs' links lead somewhere, and their examples run, on simulated files with the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bayes_cozinb as cz
from analysis.benchmark import Input, calls_of, write_study
from bayes_cozinb import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("cozinb ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.fixture(scope="module")
def files(planted, tmp_path_factory):
    cohort, folder = planted[0], tmp_path_factory.mktemp("docs")
    calls, thirds = calls_of(cohort), len(cohort.tumors) // 3
    calls.to_csv(folder / "mutations.maf.gz", sep="\t", index=False)
    calls.set_axis(["Who", "Locus"], axis=1).to_csv(folder / "calls.csv", index=False)
    clinical = {"cancer_type": list("ABC") * thirds, "sex": list("FFM") * thirds, "age": cohort.burden + 40}
    pd.DataFrame(clinical, cohort.tumors).to_csv(folder / "clinical.tsv", sep="\t")
    (folder / "genes.txt").write_text("\n".join(cohort.genes))
    write_study(cohort, Input(folder / "study", None, "", folder / "pathways.gmt", folder))
    shutil.make_archive(folder / "nsclc_pd1_msk_2018", "gztar", folder, "study")
    cohort = cz.read(folder / "mutations.maf.gz", clinical=folder / "clinical.tsv")
    cz.fit(cohort).save(folder / "results/fit.nc")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or commands(page)], ids=lambda page: page.name
)
def test_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    fit = cz.load("results/fit.nc")
    names = {"cz": cz, "fit": fit, "cohort": fit.cohort}
    for block in blocks(page, "python"):
        exec(block, names)
    for line in commands(page):
        with pytest.raises(SystemExit) as stop:
            cli.execute(shlex.split(line, comments=True)[1:])
        assert stop.value.code == 0, line
