"""Diagnostics, summaries and densities of draws."""
