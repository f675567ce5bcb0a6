"""Evidence, and the comparison of models by it."""
