"""Sums with probabilities that need no model: tables, single distributions and decisions."""
