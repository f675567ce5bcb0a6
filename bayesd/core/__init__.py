"""Errors, limits, and the types that requests and results are made of."""
