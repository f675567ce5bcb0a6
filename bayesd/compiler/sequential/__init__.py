"""Values whose rows follow from earlier rows: recurrences and the solutions of differential equations."""
