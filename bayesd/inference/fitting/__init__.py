"""Maxima of likelihoods and posteriors, and the Gaussians that fit there."""
