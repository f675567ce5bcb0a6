"""Array expressions with static shapes: nodes, the operations on them, gradients and NumPy evaluation."""

# Node's operators look these up by name, and kernels are compiled ahead, so all must be registered first.
from bayesd.graph import elementwise, interpolation, linear_algebra, sparse  # noqa: F401
