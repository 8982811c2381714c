"""Time of the pair test across TCGA, beside the DISCOVER-style baseline of analysis/discover.py.

``python -m analysis.pairs_speed DATA_FOLDER``
"""

import sys
import time
from pathlib import Path

from analysis.common import read_tcga
from analysis.discover import discover, top_genes
from bayes_cozinb.biology.pairs import gene_pairs


def main(folder: Path) -> None:
    tcga = read_tcga(folder)
    for name, test, number in (
        ("ours", gene_pairs, 500),
        ("ours", gene_pairs, 100),
        ("DISCOVER", discover, 100),
    ):
        genes = top_genes(tcga, number)
        wall, cpu = time.perf_counter(), time.process_time()
        table = test(tcga, genes=genes, strata="cancer_type")
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        calls = (table["q_value"] <= 0.05).sum()
        print(
            f"{name:9} top {number}: {len(table):,} pairs, {calls} calls, {wall:.1f} s ({cpu:.1f} s of CPU)"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
