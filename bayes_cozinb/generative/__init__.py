"""The NumPyro model, its parts and simulation."""
