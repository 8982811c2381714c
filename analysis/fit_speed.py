"""The default fit of TCGA's training tumors beside tomotopy's LDA, in one fresh process.

python -m analysis.fit_speed DATA_FOLDER
"""

import resource
import time
import warnings
from importlib import import_module


def timed(job):
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def lda(train):
    """Only the sweeps are timed, on both cores."""
    model = import_module("tomotopy").LDAModel(k=10, eta=0.6, seed=0)
    counts, genes = train.counts, train.genes.to_numpy()
    for first, last in zip(counts.indptr[:-1], counts.indptr[1:], strict=True):
        if last > first:
            model.add_doc(list(genes[counts.indices[first:last]].repeat(counts.data[first:last])))
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: model.train(1000, workers=2))[1]


def main():
    api, importing = timed(lambda: import_module("bayes_cozinb.api"))
    import_module("jax").config.update("jax_enable_compilation_cache", False)
    common = import_module("analysis.common")
    train, validation = common.splits(common.tcga(common.data_folder()))
    fit, cold = timed(lambda: api.fit(train, seed=0))
    warm = [timed(lambda seed=seed: api.fit(train, seed=seed))[1] for seed in range(3)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peer, compiled = lda(train), sum(warm) / len(warm)
    print(f"import {importing:.1f} s; peak memory {peak:.2f} GB; tomotopy {peer:.1f} s")
    print(f"with compilation {cold:.1f} s ({cold / peer:.2f} of tomotopy's time)")
    print(f"compiled {compiled:.1f} s ({compiled / peer:.2f})")
    one = [timed(lambda t=t: fit.transform(validation.subset(tumors=t)))[1] for t in validation.tumors[:21]]
    print(f"transform of one tumor: {one[0]:.1f} s the first time, then {1000 * sum(one[1:]) / 20:.0f} ms")


if __name__ == "__main__":
    main()
