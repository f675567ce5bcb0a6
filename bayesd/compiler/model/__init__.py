"""What algorithms see of a model."""
