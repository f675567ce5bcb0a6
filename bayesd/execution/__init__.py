"""Deadlines, threads, checkpoints, and the loops that numba compiles."""
