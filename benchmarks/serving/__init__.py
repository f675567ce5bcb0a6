"""Predictions of published models, beside NumPyro and NumPy: `peers/bin/python -m benchmarks.serving`."""
