"""Stands for a theory code: it takes 10 ms a call, and has no derivatives."""

import time

import numpy as np

SPEED_OF_LIGHT = 299_792.458  # km/s


def distance_modulus(z, hubble, matter, w):
    """At the redshifts `z`, in a flat universe whose dark energy has the equation of state `w`."""
    if not 0 <= matter <= 1:
        raise ValueError("the matter density must be from 0 to 1")
    time.sleep(0.01)
    places, weights = np.polynomial.legendre.leggauss(16)
    growth = 1 + np.multiply.outer(z, places + 1) / 2
    rates = np.sqrt(matter * growth**3 + (1 - matter) * growth ** (3 * (1 + w)))
    megaparsecs = (1 + z) * SPEED_OF_LIGHT / hubble * z / 2 * ((1 / rates) @ weights)
    return 5 * np.log10(megaparsecs) + 25
