"""Arithmetic on one LLVM value, scalar or vector. Each operator appends its instructions to a basic block."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping

from bayesd.execution.symbols import c_library_address, special_address


class BasicBlock:
    """A run of instructions on values of one width. An instruction that is already there is not written again."""

    def __init__(
        self, prefix: str, width: int, declarations: set[str], vector_forms: Mapping[str, Callable[..., Lanes]] = {}
    ) -> None:
        """`vector_forms` has inline implementations of functions, by name. Others are called once for each lane."""
        self.vector_forms = vector_forms if width > 1 else {}
        self.lines: list[str] = []
        self.width = width
        self.declarations = declarations
        self._prefix = prefix
        self._known: dict[str, str] = {}

    def typed(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def literal(self, element: str, text: str) -> str:
        return text if self.width == 1 else f"splat ({element} {text})"

    def number(self, value: float) -> Lanes:
        return Lanes(self, self.literal("double", "0x" + struct.pack(">d", value).hex()))

    def emit(self, instruction: str, *, repeatable: bool = True) -> str:
        if repeatable and instruction in self._known:
            return self._known[instruction]
        name = self._known[instruction] = f"%{self._prefix}.{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, name: str, *args: str) -> str:
        double = self.typed("double")
        function = f"@llvm.{name}.{'' if self.width == 1 else f'v{self.width}'}f64"
        self.declarations.add(f"declare {double} {function}({', '.join([double] * len(args))})")
        return self.emit(f"call {double} {function}({', '.join(f'{double} {arg}' for arg in args)})")


class Lanes:
    """A value that holds doubles or booleans, and is converted to whichever an operation needs."""

    def __init__(self, block: BasicBlock, name: str, *, is_truth: bool = False) -> None:
        self.block = block
        self._name = name
        self._is_truth = is_truth

    @property
    def double(self) -> str:
        if not self._is_truth:
            return self._name
        return self.select(1, 0).double

    @property
    def truth(self) -> str:
        return self._name if self._is_truth else self._compare("une", 0).truth

    def _lanes(self, other: Lanes | float) -> Lanes:
        return other if isinstance(other, Lanes) else self.block.number(other)

    def _arithmetic(self, verb: str, a: Lanes | float, b: Lanes | float) -> Lanes:
        operands = f"{self._lanes(a).double}, {self._lanes(b).double}"
        return Lanes(self.block, self.block.emit(f"{verb} contract {self.block.typed('double')} {operands}"))

    def _compare(self, relation: str, other: Lanes | float) -> Lanes:
        instruction = f"fcmp {relation} {self.block.typed('double')} {self.double}, {self._lanes(other).double}"
        return Lanes(self.block, self.block.emit(instruction), is_truth=True)

    def _logic(self, verb: str, other: str) -> Lanes:
        instruction = f"{verb} {self.block.typed('i1')} {self.truth}, {other}"
        return Lanes(self.block, self.block.emit(instruction), is_truth=True)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fadd", self, other)

    def __radd__(self, other: float) -> Lanes:
        return self + other

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fsub", self, other)

    def __rsub__(self, other: float) -> Lanes:
        return self._arithmetic("fsub", other, self)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fmul", self, other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("fdiv", self, other)

    def __neg__(self) -> Lanes:
        negated = _Negated(self.block, self.block.emit(f"fneg {self.block.typed('double')} {self.double}"))
        negated.original = self
        return negated

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._compare("olt", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self._compare("ole", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._compare("ogt", other)

    def equal(self, other: Lanes | float) -> Lanes:
        return self._compare("oeq", other)

    def __and__(self, other: Lanes) -> Lanes:
        return self._logic("and", other.truth)

    def __or__(self, other: Lanes) -> Lanes:
        return self._logic("or", other.truth)

    def __invert__(self) -> Lanes:
        return self._logic("xor", self.block.literal("i1", "true"))

    def select(self, chosen: Lanes | float, other: Lanes | float) -> Lanes:
        double = self.block.typed("double")
        branches = f"{double} {self._lanes(chosen).double}, {double} {self._lanes(other).double}"
        return Lanes(self.block, self.block.emit(f"select {self.block.typed('i1')} {self.truth}, {branches}"))

    def on_bits(self, *steps: tuple[str, int]) -> Lanes:
        """Apply integer instructions, each with a constant operand, to the bits of each double."""
        block = self.block
        integer, double = block.typed("i64"), block.typed("double")
        bits = block.emit(f"bitcast {double} {self.double} to {integer}")
        for verb, operand in steps:
            bits = block.emit(f"{verb} {integer} {bits}, {block.literal('i64', str(operand))}")
        return Lanes(block, block.emit(f"bitcast {integer} {bits} to {double}"))

    def intrinsic(self, name: str) -> Lanes:
        return Lanes(self.block, self.block.intrinsic(name, self.double))

    def fused(self, factor: Lanes | float, addend: Lanes) -> Lanes:
        """A fused multiply-add, which rounds once."""
        return Lanes(self.block, self.block.intrinsic("fma", self.double, self._lanes(factor).double, addend.double))

    def with_sign_of(self, other: Lanes) -> Lanes:
        return Lanes(self.block, self.block.intrinsic("copysign", self.double, other.double))

    def _vector_form(self, name: str, *others: Lanes) -> Lanes | None:
        form = self.block.vector_forms.get(name)
        return form(self, *others) if form else None

    def call(self, name: str, *others: Lanes) -> Lanes:
        """A function of the C library."""
        return self._vector_form(name, *others) or self._lane_by_lane(c_library_address(name), others, "")

    def special(self, name: str, *others: Lanes) -> Lanes:
        """A function of `scipy.special`."""
        return self._vector_form(name) or self._lane_by_lane(special_address(name, 1 + len(others)), others, ", i32 0")

    def special_where(self, is_wanted: Lanes, name: str, otherwise: Lanes) -> Lanes:
        """Call a function of `scipy.special` for the lanes where `is_wanted` holds.

        It costs nothing if there are none.
        """
        block, vector, bits = self.block, self.block.typed("double"), f"i{self.block.width}"
        signature = f"{vector} @some_lanes.{bits}({vector} %x, {vector} %given, {bits} %wanted, ptr %f)"
        block.declarations.add(f"declare {bits} @llvm.cttz.{bits}({bits}, i1)")
        block.declarations.add(f"""define internal {signature} nounwind {{
            entry:
              br label %test
            test:
              %values = phi {vector} [%given, %entry], [%updated, %next]
              %left = phi {bits} [%wanted, %entry], [%later, %next]
              %any = icmp ne {bits} %left, 0
              br i1 %any, label %next, label %end
            next:
              %lane = call {bits} @llvm.cttz.{bits}({bits} %left, i1 true)
              %argument = extractelement {vector} %x, {bits} %lane
              %value = call double %f(double %argument, i32 0)
              %updated = insertelement {vector} %values, double %value, {bits} %lane
              %below = sub {bits} %left, 1
              %later = and {bits} %left, %below
              br label %test
            end:
              ret {vector} %values
            }}""")
        wanted = block.emit(f"bitcast {block.typed('i1')} {is_wanted.truth} to {bits}")
        arguments = f"{vector} {self.double}, {vector} {otherwise.double}, {bits} {wanted}"
        function = f"ptr inttoptr (i64 {special_address(name, 1)} to ptr)"
        return Lanes(block, block.emit(f"call {vector} @some_lanes.{bits}({arguments}, {function})"))

    def _lane_by_lane(self, address: int, others: tuple[Lanes, ...], more_arguments: str) -> Lanes:
        block, vector = self.block, self.block.typed("double")

        def call(args: list[str]) -> str:
            listed = ", ".join(f"double {arg}" for arg in args)
            return block.emit(f"call double inttoptr (i64 {address} to ptr)({listed}{more_arguments})")

        args = [lanes.double for lanes in (self, *others)]
        if block.width == 1:
            return Lanes(block, call(args))
        result = "poison"
        for lane in range(block.width):
            value = call([block.emit(f"extractelement {vector} {arg}, i32 {lane}") for arg in args])
            result = block.emit(f"insertelement {vector} {result}, double {value}, i32 {lane}")
        return Lanes(block, result)

    def exp(self) -> Lanes:
        return self.call("exp")

    def log(self) -> Lanes:
        return self.call("log")

    def log1p(self) -> Lanes:
        return self.call("log1p")

    def positive_lgamma(self) -> Lanes:
        return self._vector_form("positive_lgamma") or self.special("gammaln")

    def positive_digamma(self) -> Lanes:
        return self._vector_form("positive_digamma") or self.special("psi")

    def power(self, exponent: Lanes) -> Lanes:
        if self.block.width == 1:
            return self.call("pow", exponent)
        magnitude = (exponent * abs(self).log()).exp()
        is_whole = exponent.intrinsic("floor").equal(exponent)
        is_even = (exponent * 0.5).intrinsic("floor").equal(exponent * 0.5)
        of_negative = is_whole.select(is_even.select(magnitude, -magnitude), math.nan)
        return (exponent.equal(0) | self.equal(1)).select(1, (self < 0).select(of_negative, magnitude))


class _Negated(Lanes):
    """Remembers the value that it negates, so that f(x) and f(-x) share their work on |x|."""

    original: Lanes

    def __abs__(self) -> Lanes:
        return abs(self.original)
