"""Convergence, VI against MCMC, stability and predictive checks."""
