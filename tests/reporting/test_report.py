import csv
import html
import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_cozinb as cz
from bayes_cozinb.reporting import formats
from bayes_cozinb.reporting.tables import as_csv

HOSTILE = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=x()>', "{{ 7 * 7 }}$\\x$"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def changed(fit, **cohort):
    return cz.Fit(replace(fit.posterior, cohort=replace(fit.cohort, **cohort), tables={}))


def text_of(fit, folder, **options):
    page = cz.report(fit, folder / "report.html", **{"stability": False} | options).read_text("utf-8")
    text = " ".join(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", page, flags=re.S).split())
    assert not re.search(r"\b(nan|NaN|None|inf)\b(?! is)", text)
    return text


@pytest.fixture(scope="module")
def hostile(planted, refined, tmp_path_factory):
    """The report of a fit whose leading genes, tumors, groups and gene sets have awkward names."""
    cohort, truth = planted
    genes = dict(zip(truth.phi.loc["F1"].nlargest(4).index, HOSTILE, strict=True))
    names = {
        "gene": lambda name: genes.get(name, name),
        "tumor": lambda name: f"=patient {name}",
    }
    draws, summary = (
        data.assign_coords({dim: data.indexes[dim].map(rename) for dim, rename in names.items()})
        for data in (refined.posterior.draws, refined.posterior.summary)
    )
    clinical = pd.DataFrame(
        {"<b>batch": np.where(truth.theta.F1 > 0, *HOSTILE[:2])}, summary.indexes["tumor"]
    )
    ledger = pd.DataFrame(
        [("kept", HOSTILE[0], 1, ""), ("note", "no clinical row", 1, "=patient T0001")],
        columns=cohort.ledger.columns,
    )
    cohort = replace(
        cohort, genes=summary.indexes["gene"], tumors=clinical.index, clinical=clinical, ledger=ledger
    )
    fit = cz.Fit(replace(refined.posterior, cohort=cohort, draws=draws, summary=summary, tables={}))
    folder = tmp_path_factory.mktemp("hostile")
    return cz.report(
        fit, folder / "report.html", gene_sets={HOSTILE[2]: HOSTILE}, tables=folder, stability=False
    )


@pytest.fixture(scope="module")
def opened(hostile):
    """The page in Chromium, and every message, error, dialog and request that it has caused."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(), []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(hostile.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        yield page, events


def test_the_page_loads_quietly_and_offline_with_names_as_text(opened, hostile):
    page, events = opened
    assert events == [hostile.as_uri()]
    assert page.locator("script").count() == 1
    assert page.evaluate("document.images.length > 1 && [...document.images].every(i => i.naturalWidth)")
    for section in ("#factors", "#pairs"):
        assert all(name in page.inner_text(section) for name in HOSTILE)
    assert "Tracking <b>batch" in page.inner_text("section >> nth=0")
    assert "patient" not in hostile.read_text("utf-8")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen(opened, width):
    page = opened[0]
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_tables_sort_and_filter(opened, hostile):
    page, events = opened
    table = page.locator("#pairs details .table")
    for descending in (False, True):
        table.get_by_role("button", name="Expected").click()
        values = [float(text) for text in table.locator("td:nth-child(4)").all_inner_texts()]
        assert values == sorted(values, reverse=descending)
    table.locator("input").fill("=1+1")
    shown = table.locator("tbody tr:visible").all_inner_texts()
    assert 0 < len(shown) < len(values)
    assert all("=1+1" in row for row in shown)
    assert events == [hostile.as_uri()]


def test_no_cell_of_the_tables_is_a_formula(hostile):
    cells = {
        cell
        for path in hostile.parent.glob("*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert {"'=1+1", "'=patient T0001", HOSTILE[0]} <= cells
    assert not any(cell.startswith("=") for cell in cells)


@given(st.text('=+-@ ;,"\t\na1', max_size=6))
def test_text_is_only_quoted_and_numbers_are_left_alone(text):
    written = as_csv(pd.DataFrame({"id": [text], "effect": [-1.5]}))
    name, effect = list(csv.reader(io.StringIO(written)))[1]
    assert (name.replace("'", ""), effect) == (text, "-1.5")
    assert not any(part.lstrip().startswith(tuple("=+-@")) for part in name.split(";"))


def test_a_variational_fit_with_no_clinical_table_says_what_was_not_done(vi, tmp_path):
    text = text_of(changed(vi), tmp_path)
    for phrase in ("intervals are likely too narrow", "Stability was not checked", "No clinical table"):
        assert phrase in text


def test_the_opening_follows_stability_and_the_comparison(vi, refined, tmp_path):
    fit, factors = changed(refined), refined.posterior.factors
    verdicts = ["depends on the start"] + ["reproducible"] * (len(factors) - 1)
    table = {"restart_cosine": 0.9, "split_cosine": 0.9, "stability": verdicts}
    fit.posterior.tables["stability"] = pd.DataFrame(table, factors)
    text = text_of(fit, tmp_path, variational=vi)
    assert f"Reproducible: {len(factors) - 1} of" in text.partition("Take care")[0]
    assert f"report them. {factors[0]} " in text.partition("Cannot be trusted")[2]
    assert "Draws inside VI" in text


def test_the_opening_says_what_a_misfit_of_repeat_hits_spoils(vi, tmp_path):
    assert "That biases" not in text_of(changed(vi), tmp_path)
    doubled = text_of(changed(vi, counts=2 * vi.cohort.counts.sign()), tmp_path)
    assert "That biases a focal factor's r and pi" in html.unescape(doubled).partition("Take care")[2]


def test_a_sampled_fit_of_two_genes_has_no_focal_factor_and_no_pairs(planted, tmp_path):
    passengers = planted[1].phi.iloc[1:].max().nsmallest(2).index
    cohort = planted[0].subset(genes=passengers)
    text = text_of(cz.fit(cohort, method="mcmc", factors=1, chains=2, draws=20, warmup=20, thin=1), tmp_path)
    for phrase in (
        "No focal factor",
        "Gene pairs were not tested",
        "no correlation to show",
        "dispersed starts",
    ):
        assert phrase in text


@pytest.mark.parametrize(
    ("value", "digits", "text"),
    [
        (0.5, 2, "0.50"),
        (9.96, 2, "10"),
        (12345.6, 2, "12,346"),
        (0.99, 1, "1"),
        (0, 2, "0"),
        (3e-12, 1, "3x10⁻¹²"),
    ],
)
def test_numbers(value, digits, text):
    assert formats.number(value, digits).replace("\N{MULTIPLICATION SIGN}", "x") == text
