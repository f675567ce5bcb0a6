"""One function for each request: it builds the model from its text, and hands that to an algorithm."""
