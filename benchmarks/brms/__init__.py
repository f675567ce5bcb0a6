"""Formulas against brms's own programs: the same posterior, and how quickly each is sampled."""
