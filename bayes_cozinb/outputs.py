"""Where results go: places checked before the work starts, and a run's files replaced together."""

import os
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from bayes_cozinb.errors import InputError

FIT, REPORT, UNFINISHED = "fit.nc", "report.html", "unfinished"


def require_folder(folder: Path) -> None:
    """Refuse a folder that could not be made or written to. Nothing is left behind."""
    try:
        nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {folder}: {nearest} is not a folder.")
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error


def require_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a file that could not be written, or that would replace one of the ``inputs``."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device; name a file to write.")
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is an input, and would be overwritten; choose another output.")
    require_folder(path.parent)


def require_run_folder(folder: Path, names: Collection[str], inputs: Collection[Path]) -> None:
    """Refuse a folder in which files of these ``names`` would replace anything but an earlier run's."""
    require_folder(folder / UNFINISHED)
    require_folder(folder)
    present = [folder / name for name in names if (folder / name).exists()]
    for path in present:
        require_file(path, inputs)
    if present and not any(path.exists() for path in (folder / FIT, folder / UNFINISHED / FIT)):
        raise InputError(
            f"{present[0]} would be replaced, and there is no {FIT} beside it to show that it comes from "
            "an earlier run. Move it, or choose another folder."
        )


def publish(written: list[Path], folder: Path, names: Collection[str]) -> None:
    """Move a finished run's files into ``folder``, and remove what is left of an earlier run's."""
    for stale in set(names) - {path.name for path in written}:
        (folder / stale).unlink(missing_ok=True)
    for path in written:
        path.replace(folder / path.name)
    for name in names:  # what a killed run left
        for leftover in [folder / UNFINISHED / name, *(folder / UNFINISHED).glob(f".{name}.*.partial")]:
            leftover.unlink(missing_ok=True)
    if not any((folder / UNFINISHED).iterdir()):
        (folder / UNFINISHED).rmdir()
