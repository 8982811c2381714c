"""The report as one HTML file."""

from __future__ import annotations

from html import escape
from pathlib import Path

from bayes_cozinb.files import write_atomically
from bayes_cozinb.reporting.findings import Findings
from bayes_cozinb.reporting.terminal import summary


def write_page(findings: Findings, path: Path) -> Path:
    page = f"<!doctype html><meta charset=utf-8><title>CoZINB</title><pre>{escape(summary(findings))}</pre>"
    return write_atomically(path, page.encode())
