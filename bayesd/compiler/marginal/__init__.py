"""From a model as written to the one that algorithms see: unknowns are summed or integrated out, and drawn after."""
