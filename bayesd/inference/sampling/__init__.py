"""Markov chains, their warm-up, and the verdict on them."""
