"""A fitted model, as it is stored with its job, and what it predicts of any rows."""
