"""The calls that users make."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.reading import read
from bayes_cozinb.diagnostics import comparison, convergence
from bayes_cozinb.errors import InputError
from bayes_cozinb.fitted import Fit
from bayes_cozinb.generative.covariates import cells_of, design_of
from bayes_cozinb.generative.kernels import new_decoder
from bayes_cozinb.generative.settings import choose, require_one_of
from bayes_cozinb.inference.fitting import Sampling, fit_from, fit_mcmc, fit_svi, model_for
from bayes_cozinb.posterior import scoring, storage


def fit(
    cohort: Any,
    *,
    method: str = "svi",
    factors: int | None = None,
    preset: str | None = None,
    kernel: str | None = None,
    covariates: str | list[str] | None = None,
    gates: bool | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    init: Fit | None = None,
    progress: bool = True,
) -> Fit:
    """Fit the CoZINB model.

    Args:
        cohort: A cohort, or anything that `read` takes.
        method: ``"svi"`` for amortized variational inference, ``"mcmc"`` for the Gibbs/HMC reference sampler.
        factors: The truncation level: at most this many factors. The data decide how many are used.
        preset: ``"default"``, or ``"paper"`` for the model as published.
        kernel: ``"linear"`` or ``"neural"``; by default, the preset's.
        covariates: Clinical columns that enter the gates.
        gates: False leaves every factor on in every tumor, which is Poisson factor analysis.
        seed: The same seed gives the same result.
        max_steps: For SVI, stop after about this many minibatches, converged or not.
        chains, draws, warmup, thin: For MCMC: 4 chains of 1,000 draws unless given. ``thin``, the
            iterations for each draw, is by default larger on small cohorts.
        init: For MCMC, start from this fit, and keep its model.
        progress: Show a progress bar in terminals and notebooks.
    """
    require_one_of("method", method, ("svi", "mcmc"))
    sampler = _given(chains=chains, draws=draws, warmup=warmup, thin=thin, init=init)
    if misplaced := list(sampler if method == "svi" else _given(max_steps=max_steps)):
        raise InputError(f"{misplaced[0]} does not apply to method={method!r}.")
    chosen = _given(preset=preset, factors=factors, kernel=kernel, gates=gates, covariates=covariates)
    settings, cohort = choose(**chosen), _as_cohort(cohort)
    sampling = Sampling(**_given(chains=chains, draws=draws, warmup=warmup, thin=thin))
    if method == "svi":
        result = Fit(fit_svi(cohort, settings, seed, max_steps, progress))
    elif init is None:
        result = Fit(fit_mcmc(cohort, settings, seed, sampling, progress))
    else:
        _require_same_model(init, {name: getattr(settings, name) for name in chosen})
        result = Fit(fit_from(init.posterior, cohort, seed, sampling, False, progress))
    for note in result.posterior.warnings:
        warnings.warn(note, stacklevel=2)
    return result


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit."""
    return Fit(storage.load(path))


def score(fit: Fit, other: Any, seed: int = 0) -> scoring.Score:
    """Gain over gene frequencies on held-out mutations of ``other``, in bits. ``seed`` deals the folds."""
    cohort = fit.adopt(other)[0]
    cohort = replace(
        cohort, clinical=cohort.clinical.reindex(columns=list(fit.posterior.structure.settings.covariates))
    )
    return scoring.gain(fit.posterior.predictor.next_mutation, fit.cohort.counts.sum(axis=0), cohort, seed)


def diagnose(fit: Fit, progress: bool = True) -> convergence.Diagnosis:
    """A verdict on each factor's convergence and on the whole, and what to do next."""
    return convergence.diagnose(fit.posterior, progress)


def compare(fit: Fit, reference: Fit, level: float = 0.9) -> comparison.Comparison:
    """How far a fit's posterior is from a sampled ``reference`` of the same data and model."""
    return comparison.compare(fit.posterior, reference.posterior, level)


def model_arguments(source: Any, *, observed: bool = True, **settings: Any) -> dict[str, Any]:
    """Keyword arguments for `model`, from a fit, or from a cohort and the settings that `fit` takes.

    With ``observed=False`` the model draws the counts, as ``numpyro.infer.Predictive`` needs.
    """
    if isinstance(source, Fit):
        _require_same_model(source, settings)
        cohort, structure, terms = (
            source.cohort,
            source.posterior.predictor.pruned().structure,
            source.posterior.predictor.terms,
        )
    else:
        cohort = _as_cohort(source)
        structure, terms = model_for(cohort, choose(**settings))
    if structure.settings.kernel == "neural" and structure.n_gated and not structure.decoder:
        structure = replace(structure, decoder=new_decoder(structure.settings, np.random.default_rng(0)))
    cells = cells_of(cohort) if observed else None
    return {
        "structure": structure,
        "design": design_of(cohort, terms),
        "cells": cells,
        "presence": cohort.presence,
    }


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _as_cohort(source: Any) -> Cohort:
    return source if isinstance(source, Cohort) else read(source)


def _require_same_model(fit: Fit, settings: dict[str, Any]) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"init must be a fit, not {fit!r}.")
    for name, value in settings.items():
        if value != getattr(fit.posterior.structure.settings, name):
            raise InputError(f"{name}={value!r} differs from the model of the given fit.")
