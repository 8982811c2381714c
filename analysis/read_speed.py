"""Time ``read`` against pandas on the TCGA MAF, and measure its memory on a MAF with MC3's shape.

python -m analysis.read_speed DATA_FOLDER
"""

import argparse
import gzip
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from xopen import xopen

from bayes_cozinb.data import effects
from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

KEYS = ["Tumor_Sample_Barcode", "Hugo_Symbol"]
CLASS = "Variant_Classification"
MC3_ROWS, MC3_COLUMNS, MC3_TUMORS = 3_600_000, 114, 10_295


def with_pandas(path: Path, columns: list[str] | None) -> int:
    """Count the non-silent rows. Unlike ``read``, this looks for no repeats and checks nothing."""
    rows = pd.read_csv(path, sep="\t", usecols=columns, dtype={"Chromosome": str})
    kept = [name for name in rows[CLASS].unique() if effects.severity(name) != effects.SILENT]
    return int(rows[rows[CLASS].isin(kept)].groupby(KEYS).size().sum())


def formats(folder: Path) -> None:
    expected = pd.read_csv(folder / "expected.tsv", sep="\t")
    print("tumors, genes and mutations of each file: read | expected")
    for row in expected.itertuples():
        try:
            cohort = read(folder / row.file)
            found = f"{len(cohort.tumors)}, {len(cohort.genes)}, {cohort.burden.sum()}"
        except InputError:
            found = "refused"
        wanted = f"{row.samples}, {row.genes_with_nonsilent:g}, {row.nonsilent_count_total:g}"
        print(f"  {row.file[-45:]:45}  {found:>20} | {wanted}")


def race(path: Path, repeats: int) -> None:
    readers: dict[str, Callable[[], int]] = {
        "read": lambda: int(read(path).burden.sum()),
        "pandas": lambda: with_pandas(path, None),
        "pandas, 3 columns only": lambda: with_pandas(path, [*KEYS, CLASS]),
    }
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in readers}
    totals = {}
    for _ in range(repeats):
        for name, reader in readers.items():
            wall, processor = time.perf_counter(), time.process_time()
            totals[name] = reader()
            times[name].append((time.perf_counter() - wall, time.process_time() - processor))
    medians = {name: [statistics.median(x) for x in zip(*runs, strict=True)] for name, runs in times.items()}
    print(f"{path.name}, median of {repeats}, pandas {pd.__version__}")
    for name, (wall, processor) in medians.items():
        ratio = wall / medians["read"][0]
        print(
            f"  {name:24}{wall:5.2f} s ({processor:.2f} s of CPU)  x{ratio:.2f}  {totals[name]:,} mutations"
        )


def write_mc3_shape(source: Path, target: Path) -> int:
    """The real rows, dealt at random to aliquot barcodes and padded with annotation. Returns the bytes."""
    header, *rows = gzip.decompress(source.read_bytes()).splitlines()
    header = header.replace(b"Tumor_Sample_Barcode", b"Original_Barcode") + b"\tTumor_Sample_Barcode\tFILTER"
    extra = MC3_COLUMNS - header.count(b"\t") - 1
    header += b"".join(b"\tAnnotation_%d" % at for at in range(extra))
    padding = b"".join(b"\t." if at % 3 else b"\tENST00000269305.4:c.856G" for at in range(extra))
    ends = [b"\tTCGA-AA-%04X-01A-11D-A123-08\tPASS%b\n" % (at, padding) for at in range(MC3_TUMORS)]
    tumors, size = np.random.default_rng(0).integers(MC3_TUMORS, size=MC3_ROWS).tolist(), 0
    with xopen(target, "wb", compresslevel=1, threads=0) as stream:
        stream.write(header + b"\n")
        for start in range(0, MC3_ROWS, 10_000):
            size += stream.write(
                b"".join(rows[n % len(rows)] + ends[tumors[n]] for n in range(start, start + 10_000))
            )
    return size


def memory(source: Path) -> None:
    # VmHWM is Linux's peak for the new process alone; ru_maxrss would start from this one's.
    child = (
        "import sys; from bayes_cozinb.data.reading import read; "
        "print(read(sys.argv[1])); print(open('/proc/self/status').read())"
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "mc3_shape.maf.gz")
        size = write_mc3_shape(source, path)
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", child, path], text=True)
        seconds = time.perf_counter() - start
    peak = int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) * 1024
    print(f"{MC3_ROWS:,} rows x {MC3_COLUMNS} columns, {size / 1e9:.1f} GB of text: {output.splitlines()[0]}")
    print(f"  {seconds:.1f} s, peak memory {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    maf = arguments.data / "tcga" / "mutations.maf.gz"
    formats(arguments.data / "formats")
    race(maf, arguments.repeats)
    memory(maf)


if __name__ == "__main__":
    main()
