"""NUTS in bayesd beside PyMC + nutpie and NumPyro, on one core."""
