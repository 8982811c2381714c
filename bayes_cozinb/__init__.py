"""Bayesian factors of somatic mutations."""
