"""Download TCGA's public MC3 mutations, with cancer-type labels."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pooch

from bayes_cozinb.data.clinical import read_sheet
from bayes_cozinb.errors import InputError


class Remote(NamedTuple):
    name: str
    url: str
    checksum: str


# Ids and checksums are those of the PanCanAtlas manifest at the Genomic Data Commons.
_GDC = "https://api.gdc.cancer.gov/data/"
MC3 = Remote(
    "mc3.v0.2.8.PUBLIC.maf.gz",
    _GDC + "1c8cfe5f-e52d-41ba-94da-f15ea1337efc",
    "md5:639ad8f8386e98dacc22e439188aa8fa",
)
LABELS = Remote(
    "merged_sample_quality_annotations.tsv",
    _GDC + "1a7d7be8-675d-4e60-a105-19d4121bdebf",
    "md5:05ddd2270fb1fb24fbdc2fe9bf7384e5",
)


def fetch_tcga(
    folder: str | PathLike[str], *, progress: bool = True, mutations: Remote = MC3, labels: Remote = LABELS
) -> tuple[Path, Path]:
    """The paths of the MAF (750 MB) and of a table of cancer types, downloaded unless already there."""
    folder = Path(folder).expanduser()
    sheet = read_sheet(_download(labels, folder, progress))
    wanted = ["patient_barcode", "cancer type"]
    if not set(wanted) <= set(sheet.frame.columns):
        raise InputError(f"{labels.name} lacks the columns {' and '.join(map(repr, wanted))}.")
    types = sheet.frame[wanted].set_axis(["patient_barcode", "cancer_type"], axis=1)
    clinical = folder / "tcga_cancer_types.tsv"
    if not clinical.exists():  # the user may have added columns to it
        partial = clinical.with_suffix(".part")
        types[(types != "").all(axis=1)].drop_duplicates().to_csv(partial, sep="\t", index=False)
        partial.replace(clinical)
    return _download(mutations, folder, progress), clinical


def _download(remote: Remote, folder: Path, progress: bool) -> Path:
    downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=1 << 20, timeout=60)
    try:
        return Path(pooch.retrieve(remote.url, remote.checksum, remote.name, folder, downloader=downloader))
    except OSError as error:  # the errors of requests are OSErrors too
        raise InputError(
            f"Could not save {remote.url} in {folder} ({type(error).__name__}: {error})."
        ) from error
    except ValueError as error:
        raise InputError(
            f"The download of {remote.name} has the wrong checksum, and was discarded."
        ) from error
