"""Gaussian approximations: their algebra, and forecasts of them."""
