"""Array expressions with static shapes: nodes, the operations on them, gradients and NumPy evaluation."""

# Node's operators look operations up by name, and kernels are compiled ahead of time, so all must be registered first.
from bayesd.compiler.graph import (
    elementwise,  # noqa: F401
    interpolation,  # noqa: F401
    linear_algebra,  # noqa: F401
    messages,  # noqa: F401
    recurrence,  # noqa: F401
    sparse,  # noqa: F401
)
