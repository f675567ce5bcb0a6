"""Generated models that cross the language's features, checked by invariance and against a separate simulator."""
