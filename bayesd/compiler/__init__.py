"""From a model's text to its log density, as NumPy steps or as native code."""
