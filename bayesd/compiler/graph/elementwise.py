"""The table of elementwise operations. Each is one record: NumPy value, derivatives and native form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, repeated_scalar
from bayesd.compiler.graph.node import ELEMENTWISE, Node, Operand, Operation, Shape, constant, make

Partial = Callable[..., Operand]


@dataclass(eq=False)
class Elementwise(Operation):
    """An operation whose arguments are each a scalar or of the result's shape.

    `partials` has a function of `(result, *arguments)` for each argument, or None where the derivative is zero.
    `native` computes on `bayesd.compiler.native.lanes.Lanes`. `simplify` may return an equivalent node that is
    cheaper or more accurate.
    """

    name: str
    numpy: Callable[..., Any]
    native: Callable[..., Any]
    partials: tuple[Partial | None, ...]
    simplify: Callable[..., Node | None] | None = None
    public: bool = False  # a function of the model language
    masks: bool = False  # a zero in its gradient must cancel an infinity later in the chain rule
    unbounded: bool = False  # ordinary arguments can give an infinite value
    is_streamed = True

    def __post_init__(self) -> None:
        ELEMENTWISE[self.name] = self

    def __call__(self, *operands: Operand) -> Node:
        args = [operand if isinstance(operand, Node) else constant(operand) for operand in operands]
        shape = computed_shape = broadcast_shapes(*[node.shape for node in args])
        if shape:
            args = [(repeated_scalar(node) or broadcast_to(node, shape)) if node.shape else node for node in args]
            computed_shape = shape if any(arg.shape for arg in args) else ()
        node = (self.simplify and self.simplify(*args)) or make(self, args, computed_shape)
        return node if node.shape == shape else broadcast_to(node, shape)

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        return math.prod(shape)

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        result: np.ndarray = self.numpy(*values)
        return result

    def pull_back(self, node: Node, cotangent: Node, position: int, *, is_guarded: bool = True) -> Node | None:
        """The unguarded product is faster, and is correct wherever zero cannot be multiplied by infinity."""
        if not (partial := self.partials[position]):
            return None
        return (multiply_no_nan if is_guarded else multiply)(cotangent, partial(node, *node.args))

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        pairs = zip(tangents, self.partials, strict=True)
        return [multiply_no_nan(tangent, rule(node, *node.args)) for tangent, rule in pairs if tangent and rule]

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return self(*args)

    def emit(self, node: Node, code: Any) -> Any:
        return self.native(*map(code.value, node.args))

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        return self(*args)


def _test(name: str, numpy: Callable[..., Any], native: Callable[..., Any], **options: Any) -> Elementwise:
    return Elementwise(name, lambda a, b: numpy(a, b).astype(float), native, (None, None), **options)


def _function(name: str, numpy: Any, derivative: Partial, native: Any = None, **options: Any) -> Elementwise:
    """A one-argument function of the model language. By default, native code calls the C function of the same name."""
    return Elementwise(name, numpy, native or (lambda x: x.call(name)), (derivative,), public=True, **options)


def _simpler_add(a: Node, b: Node) -> Node | None:
    return b if a.equals(0) else a if b.equals(0) else None


def _simpler_subtract(a: Node, b: Node) -> Node | None:
    return a if b.equals(0) else -b if a.equals(0) else None


def _simpler_multiply(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if factor.equals(1):
            return other
        if factor.equals(-1):
            return -other
    return None


def _simpler_times(a: Node, b: Node) -> Node | None:
    for factor in (a, b):
        if factor.equals(0):
            return factor
        if factor.is_constant and np.isfinite(factor.value).all() and factor.value.all():
            return a * b
    return None


def _simpler_power(base: Node, exponent: Node) -> Node | None:
    if not exponent.is_constant or exponent.shape or base.is_constant:
        return None
    power = exponent.value.item()
    if power == 0.5:
        return sqrt(base)
    if not power.is_integer() or abs(power) > 8:
        return None
    if power < 0:
        return 1 / base**-power
    if power < 2:
        return base if power else constant(1)
    return base ** (power - 1) * base if power % 2 else square(base ** (power / 2))


def _simpler_exp(x: Node) -> Node | None:
    return inv_logit(-x.args[0].args[0]) if x.op is negative and x.args[0].op is softplus else None


def _simpler_log(x: Node) -> Node | None:
    """Cancel the constraining transforms of bounded parameters, which would round to their bounds in the tails."""
    if x.op is exp:
        return x.args[0]
    if x.op is inv_logit:
        return -softplus(-x.args[0])
    if x.op is normal_cdf:
        return log_normal_cdf(x.args[0])
    if x.op is subtract and x.args[0].equals(1):
        return log1p(-x.args[1])
    return None


def _simpler_log1p(x: Node) -> Node | None:
    if x.op is negative and x.args[0].op is inv_logit:
        return -softplus(x.args[0].args[0])
    if x.op is negative and x.args[0].op is normal_cdf:
        return log_normal_cdf(-x.args[0].args[0])
    return softplus(x.args[0]) if x.op is exp else None


def _simpler_where(condition: Node, chosen: Node, other: Node) -> Node | None:
    if not condition.is_constant:
        return None
    return chosen if condition.value.all() else None if condition.value.any() else other


def _simpler_less_equal(a: Node, b: Node) -> Node | None:
    always = (a.equals(0) and b.op in (exp, inv_logit)) or (a.op is inv_logit and b.equals(1))
    return constant(1) if always else None


def _numpy_times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product: np.ndarray = a * b
    return np.where((a == 0) | (b == 0), 0.0, product) if math.isnan(np.vdot(product, product)) else product


def _power_by_base(y: Node, base: Node, exponent: Node) -> Node:
    slope = multiply_no_nan(exponent, base ** (exponent - 1))
    return where(equal(base, 0) & (exponent < 1), 0, slope)


def _native_softplus(x: Any) -> Any:
    return (x < 0).select(0, x) + (-abs(x)).exp().log1p()


def _numpy_softplus(x: np.ndarray) -> np.ndarray:
    """NumPy has vector code for these functions, but not for `logaddexp`."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _numpy_inv_logit(x: np.ndarray) -> np.ndarray:
    """NumPy's `exp` uses vector instructions, and SciPy's `expit` does not."""
    if x.size < 1000:
        return np.asarray(special.expit(x))
    np.exp(result := np.negative(x, dtype=float), out=result)
    result += 1
    return np.divide(1, result, out=result)


def _native_inv_logit(x: Any) -> Any:
    small = (-abs(x)).exp()
    return (x < 0).select(small, 1) / (1 + small)


def _native_logaddexp(a: Any, b: Any) -> Any:
    difference = a.equal(b).select(0, -abs(a - b))  # the difference of equal infinities would be NaN
    return (a < b).select(b, a) + difference.exp().log1p()


def _share(part: Node, other: Node) -> Node:
    return inv_logit(where(equal(part, other), 0, part - other))


add = Elementwise("add", np.add, lambda a, b: a + b, (lambda y, a, b: 1, lambda y, a, b: 1), _simpler_add)
subtract = Elementwise(
    "subtract", np.subtract, lambda a, b: a - b, (lambda y, a, b: 1, lambda y, a, b: -1), _simpler_subtract
)
multiply = Elementwise(
    "multiply", np.multiply, lambda a, b: a * b, (lambda y, a, b: b, lambda y, a, b: a), _simpler_multiply
)
divide = Elementwise(
    "divide",
    np.divide,
    lambda a, b: a / b,
    (lambda y, a, b: 1 / b, lambda y, a, b: y * (-1 / b)),
    lambda a, b: a if b.equals(1) else None,
)
negative = Elementwise(
    "negative", np.negative, lambda x: -x, (lambda y, x: -1,), lambda x: x.args[0] if x.op.name == "negative" else None
)
square = Elementwise("square", np.square, lambda x: x * x, (lambda y, x: 2 * x,))
power = Elementwise(
    "power",
    np.power,
    lambda a, b: a.power(b),
    (_power_by_base, lambda y, a, b: multiply_no_nan(y, log(a))),
    _simpler_power,
    masks=True,
)
# A product in which zero times infinity is zero, as in 0 log 0.
multiply_no_nan: Elementwise = Elementwise(
    "times",
    _numpy_times,
    lambda a, b: (a.equal(0) | b.equal(0)).select(0, a * b),
    (lambda y, a, b: b, lambda y, a, b: a),
    _simpler_times,
    masks=True,
)

less = _test("less", np.less, lambda a, b: a < b)
less_equal = _test("less_equal", np.less_equal, lambda a, b: a <= b, simplify=_simpler_less_equal)
equal = _test("equal", np.equal, lambda a, b: a.equal(b))
not_equal = _test("not_equal", np.not_equal, lambda a, b: ~a.equal(b))
both = _test("both", np.logical_and, lambda a, b: a & b)
either = _test("either", np.logical_or, lambda a, b: a | b)
where = Elementwise(
    "where",
    np.where,
    lambda c, a, b: c.select(a, b),
    (None, lambda y, c, a, b: not_equal(c, 0), lambda y, c, a, b: equal(c, 0)),
    _simpler_where,
    public=True,
    masks=True,
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    lambda a, b: ((a <= b) | ~a.equal(a)).select(a, b),
    (lambda y, a, b: a <= b, lambda y, a, b: a > b),
    public=True,
    masks=True,
)
maximum = Elementwise(
    "maximum",
    np.maximum,
    lambda a, b: ((b <= a) | ~a.equal(a)).select(a, b),
    (lambda y, a, b: a >= b, lambda y, a, b: a < b),
    public=True,
    masks=True,
)
floor = Elementwise("floor", np.floor, lambda x: x.intrinsic("floor"), (None,), public=True)
ceil = Elementwise("ceil", np.ceil, lambda x: x.intrinsic("ceil"), (None,), public=True)
rounded = Elementwise("round", np.rint, lambda x: x.intrinsic("rint"), (None,), public=True)  # halves go to even
stop_gradient = Elementwise("stop_gradient", np.positive, lambda x: x, (None,))
absolute = _function("abs", np.abs, lambda y, x: (x > 0) - (x < 0), abs)

exp = _function("exp", np.exp, lambda y, x: y, lambda x: x.exp(), simplify=_simpler_exp, unbounded=True)
expm1 = _function("expm1", np.expm1, lambda y, x: exp(x), unbounded=True)
log: Elementwise = _function(
    "log", np.log, lambda y, x: 1 / x, lambda x: x.log(), simplify=_simpler_log, unbounded=True
)
log1p = _function("log1p", np.log1p, lambda y, x: 1 / (1 + x), lambda x: x.log1p(), simplify=_simpler_log1p)
log10 = _function(
    "log10", np.log10, lambda y, x: math.log10(math.e) / x, lambda x: x.log() * math.log10(math.e), unbounded=True
)
log2 = _function(
    "log2", np.log2, lambda y, x: math.log2(math.e) / x, lambda x: x.log() * math.log2(math.e), unbounded=True
)
sqrt = _function("sqrt", np.sqrt, lambda y, x: 0.5 / y, lambda x: x.intrinsic("sqrt"), masks=True)
logit = _function(
    "logit",
    special.logit,
    lambda y, x: 1 / (x * (1 - x)),
    lambda x: (x / (1 - x)).log(),
    simplify=lambda x: x.args[0] if x.op is inv_logit else None,
)
inv_logit: Elementwise = _function("inv_logit", _numpy_inv_logit, lambda y, x: y * inv_logit(-x), _native_inv_logit)
softplus = _function("softplus", _numpy_softplus, lambda y, x: inv_logit(x), _native_softplus)
logaddexp = Elementwise(
    "logaddexp",
    np.logaddexp,
    _native_logaddexp,
    (lambda y, a, b: _share(a, b), lambda y, a, b: _share(b, a)),
    public=True,
    masks=True,
)

sin = _function("sin", np.sin, lambda y, x: cos(x))
cos: Elementwise = _function("cos", np.cos, lambda y, x: -sin(x))
tan = _function("tan", np.tan, lambda y, x: 1 + square(y))
asin = _function("asin", np.arcsin, lambda y, x: 1 / sqrt(1 - square(x)))
acos = _function("acos", np.arccos, lambda y, x: -1 / sqrt(1 - square(x)))
atan = _function("atan", np.arctan, lambda y, x: 1 / (1 + square(x)))
atan2 = Elementwise(
    "atan2",
    np.arctan2,
    lambda a, b: a.call("atan2", b),
    (lambda y, a, b: b / (square(a) + square(b)), lambda y, a, b: -a / (square(a) + square(b))),
    public=True,
)
sinh = _function("sinh", np.sinh, lambda y, x: cosh(x))
cosh: Elementwise = _function("cosh", np.cosh, lambda y, x: sinh(x))
tanh = _function("tanh", np.tanh, lambda y, x: 4 * inv_logit(2 * x) * inv_logit(-(2 * x)))

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
erf = _function("erf", special.erf, lambda y, x: 2 / math.sqrt(math.pi) * exp(-square(x)))
erfc = _function("erfc", special.erfc, lambda y, x: -2 / math.sqrt(math.pi) * exp(-square(x)))
normal_cdf = _function(
    "normal_cdf",
    special.ndtr,
    lambda y, x: exp(-0.5 * square(x) - LOG_SQRT_2PI),
    lambda x: (x * -math.sqrt(0.5)).call("erfc") * 0.5,
)
log_normal_cdf = Elementwise(
    "log_normal_cdf",
    special.log_ndtr,
    lambda x: x.special("log_ndtr"),
    (lambda y, x: math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5)),),
)
erfcx: Elementwise = Elementwise(
    "erfcx", special.erfcx, lambda x: x.special("erfcx"), (lambda y, x: 2 * (x * y - 1 / math.sqrt(math.pi)),)
)
# Bessel's I0 and I1 times exp(-x), for positive x.
i0e: Elementwise = Elementwise("i0e", special.i0e, lambda x: x.special("i0e"), (lambda y, x: i1e(x) - y,))
i1e: Elementwise = Elementwise("i1e", special.i1e, lambda x: x.special("i1e"), (lambda y, x: i0e(x) - y * (1 + 1 / x),))
lgamma = _function("lgamma", special.gammaln, lambda y, x: digamma(x), lambda x: x.special("gammaln"))
digamma: Elementwise = Elementwise("digamma", special.psi, lambda x: x.special("psi"), (lambda y, x: trigamma(x),))
# The densities need these for positive arguments only, where they have quick vector forms.
positive_digamma = Elementwise("positive_digamma", special.psi, lambda x: x.positive_digamma(), digamma.partials)
positive_lgamma = Elementwise(
    "positive_lgamma", special.gammaln, lambda x: x.positive_lgamma(), (lambda y, x: positive_digamma(x),)
)


def trigamma(x: Node) -> Node:
    """Use the recurrence up to x + 10 and the asymptotic series there, reflected for negative x."""
    positive = where(x < 0, 1 - x, x)
    shifted = 1 / (positive + 10)
    series = constant(0)
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * square(shifted)
    result = shifted * (1 + shifted / 2 + series)
    for step in range(10):
        result = result + 1 / square(positive + step)
    return where(x < 0, square(math.pi / sin(math.pi * x)) - result, result)


def log1mexp(x: Node) -> Node:
    """log(1 - exp(x)) for x <= 0, accurate at both ends."""
    return where(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))
