"""The algorithms. Each takes a model, and never sees the language."""
