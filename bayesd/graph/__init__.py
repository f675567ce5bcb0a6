"""Array expressions with static shapes: nodes, the operations on them, gradients and NumPy evaluation."""

# Node's operators look these up by name, so they must be registered before any node is used.
from bayesd.graph import elementwise  # noqa: F401
