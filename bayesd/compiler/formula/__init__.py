"""From a formula, as lme4 and brms write it, to the text of a model."""
