"""Inference that needs few evaluations and no derivatives, for models that call slow functions."""
