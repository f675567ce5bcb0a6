"""Exact posteriors under conjugate priors, and comparisons between them."""
