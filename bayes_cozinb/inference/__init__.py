"""The start, amortized SVI and the reference sampler."""
