"""The groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from bayes_cozinb.errors import InputError


class Options:
    """A dataclass whose fields are options, named as the Python call names them."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}  # type: ignore[call-overload]


@dataclass
class Reading(Options):
    clinical: Annotated[Path | None, Option(help="A table with one row a tumor.")] = None
    silent: Annotated[
        bool | None, Option(help="Keep silent and non-coding classes. Default: only with the paper's preset.")
    ] = None
    presence: Annotated[
        bool | None, Option("--presence/--counts", help="Observe only whether a gene is mutated.")
    ] = None
    columns: Annotated[
        list[str] | None, Option("--column", metavar="ROLE=NAME", help="Name a column, as in tumor=Case.")
    ] = None
    orientation: Annotated[str | None, Option(help="Of a matrix: tumors-by-genes or genes-by-tumors.")] = None
    panel: Annotated[list[Path] | None, Option(help="A file of the genes that were sequenced.")] = None
    blank: Annotated[Literal["missing", "zero"] | None, Option(help="What a matrix's blank means.")] = None
    keep_failed: Annotated[bool, Option("--keep-failed", help="Keep failed and germline calls.")] = False

    def given(self) -> dict[str, Any]:
        options = super().given()
        if self.columns:
            if unnamed := [text for text in self.columns if "=" not in text]:
                raise InputError(f"--column takes ROLE=NAME, as in tumor=Case, not {unnamed[0]!r}.")
            parts = (text.partition("=") for text in self.columns)
            options["columns"] = {role.strip().lower(): name or None for role, _, name in parts}
        if self.panel and len(self.panel) == 1:
            options["panel"] = self.panel[0]
        return options

    def files(self) -> list[Path]:
        return [*filter(None, [self.clinical]), *(self.panel or ())]


@dataclass
class Model(Options):
    factors: Annotated[int | None, Option(help="At most this many; the data decide how many.")] = None
    preset: Annotated[Literal["default", "paper"] | None, Option(help="paper: as published.")] = None
    kernel: Annotated[Literal["linear", "neural"] | None, Option(help="Default: the preset's.")] = None
    covariates: Annotated[
        list[str] | None, Option("--covariate", help="A clinical column that enters the gates. Repeatable.")
    ] = None
    gates: Annotated[bool | None, Option(help="Without gates, every factor is on in every tumor.")] = None
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0


@dataclass
class Inference(Options):
    method: Annotated[Literal["svi", "mcmc"], Option(help="mcmc samples from dispersed starts.")] = "svi"
    max_steps: Annotated[int | None, Option(help="SVI: stop after about this many minibatches.")] = None
    chains: Annotated[int | None, Option(help="Sampler: chains. Default: 4.")] = None
    draws: Annotated[int | None, Option(help="Sampler: draws kept from each chain.")] = None
    warmup: Annotated[int | None, Option(help="Sampler: iterations before the first draw.")] = None
    thin: Annotated[int | None, Option(help="Sampler: iterations for each draw.")] = None


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the command the dataclass."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [field for p in own for field in (fields[p.name].values() if p.name in groups else [p])]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    call.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call
