"""Random statements, data and options, drawn from the language's own tables of functions and distributions."""

import json
import re
from random import Random

import numpy as np

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.language.functions import FUNCTIONS

OPERATORS = ["+", "-", "*", "/", "+", "-", "*", "^", "**", "@", "<", ">=", "==", "!=", "and", "or"]
NUMBERS = ["0", "1", "2", "3", "0.5", "0.2", "1.5", "-1", "pi"]
ODD_NUMBERS = ["inf", "-inf", "(0/0)", "1e308", "1e-320", "1e12", "1000000", "20000", "300", "1e999", "9^9^9^9", "'a'"]
ITEMS = ["0", "1", "-1", "2", "7", ":", "1:", ":-1", "::2", "::-1", "2:1", ":K", "None", "g", "k", "id", "'a'", "flag"]
SIZES = ["1", "2", "3", "K", "n", "g", "id", "k", "3, 3", "K, K", "g, 3", "n, 3", "g, id", "2, 3"]
ODD_CELLS = [None, None, None, "a", "", True, [], [1], [[1]], {}, {"a": 1}, 1e308, -1, 0, 0.5, 10**400, "\ud800"]
CHARACTERS = [*"()[]~=+-*/^@<>,:;.#`'\"\n\t\r 019eE_xμ\\\0\u0301\u2028\ud800²٣", "+=", " not ", "None", "target"]

# What a function's parameter of this name needs, and chance would seldom give.
FITTING = {
    "A": ["S", "C", "S * exp({})", "C + diag(exp({}))"],
    "xs": ["t", "[0, 1, 2]", "t + {}"],
    "ys": ["x", "v", "x * {}"],
    "n": ["K", "n"],
    "group": ["g", "id", "x"],
}


class Generator:
    """Writes for one random data set. `names` is what an expression may use."""

    def __init__(self, random: Random):
        self.random = random
        rng, rows = np.random.default_rng(random.getrandbits(32)), random.choice([1, 2, 3, 3, 3, 5, 9, 17])
        root = rng.normal(size=(rows, rows))
        columns = {
            "x": rng.normal(size=rows),
            "y": rng.normal(size=rows),
            "t": np.sort(rng.gamma(2, size=rows)),
            "share": rng.random(rows),
            "k": rng.integers(3, size=rows),
            "flag": rng.random(rows) < 0.4,
            "g": rng.choice(list("abc"), rows),
            "id": rng.choice([3, 7, 10], rows),
            "X": rng.normal(size=(rows, 3)),
            "counts": rng.integers(5, size=(rows, 3)),
            "shares": rng.dirichlet([2, 2, 2], rows),
        }
        self.row_names = list(columns)
        others = {"C": root @ root.T + np.eye(rows), "S": np.eye(3) + 0.3, "v": np.array([0.2, 0.3, 0.5])}
        self.data = {name: values.tolist() for name, values in (columns | others).items()} | {"K": 3, "n": rows}
        self.names = []

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        return self.random.choice(self.names if self.names and self.chance(0.55) else list(self.data))

    def expression(self, depth):
        pick, inner = self.random.choice, lambda: self.expression(depth - 1)
        if depth <= 0 or self.chance(0.15):
            return self.name() if self.chance(0.75) else pick(ODD_NUMBERS if self.chance(0.15) else NUMBERS)
        match self.random.randrange(10):
            case 0 | 1 | 2:
                return f"({inner()} {pick(OPERATORS)} {inner()})"
            case 3:
                items = [inner() if self.chance(0.1) else pick(ITEMS) for _ in range(pick([1, 1, 1, 2, 2, 3]))]
                return f"{inner()}[{', '.join(items)}]"
            case 4:
                return pick(
                    [f"[{', '.join(inner() for _ in range(pick([1, 2, 3])))}]", f"({pick(['-', 'not '])}{inner()})"]
                )
        return self.call(depth - 1)

    def call(self, depth):
        # Elementwise functions, which need no explaining, are many and alike: the others get more turns.
        (function,) = self.random.choices(list(FUNCTIONS.values()), [4 if f.meaning else 1 for f in FUNCTIONS.values()])
        arguments = []
        for parameter in function.parameters:
            if parameter.endswith("="):
                arguments += [parameter + self.random.choice(["0", "1", "-1", self.expression(0)])] * self.chance(0.4)
            elif parameter.endswith("?"):
                arguments += [self.expression(0)] * self.chance(0.4)
            elif parameter in FITTING and self.chance(0.6):
                arguments.append(self.random.choice(FITTING[parameter]).format(self.expression(0)))
            elif parameter == "D":
                arguments.append(self.distribution(depth))
            elif parameter == "expression":
                self.names.append("u")
                arguments.append(f"{self.expression(depth)} * {self.random.choice(['1', 'u', 'exp(-u)'])}")
                self.names.pop()
            elif parameter == "u" and "expression" in function.parameters:
                arguments.append("u")
            else:
                arguments.append(self.expression(self.random.randint(0, depth)))
        return f"{function.name}({self.listed(arguments)})"

    def distribution(self, depth):
        family = self.random.choice(list(FAMILIES.values()))
        arguments, by_name = [], self.chance(0.2)
        for name, declared in family.arguments.items():
            if declared.default is not None and self.chance(0.4):
                by_name = True
                continue
            others = [other for other, form in family.alternatives.items() if form.instead_of == name]
            if others and self.chance(0.4):
                name, by_name = self.random.choice(others), True
            arguments.append(f"{name}=" * by_name + self.argument(declared, depth))
        return f"{family.name}({self.listed(arguments)})"

    def argument(self, declared, depth):
        if declared.domain is None:
            return self.distribution(depth - 1) if self.chance(0.7) else "normal(0, 1)"
        example = json.dumps(np.asarray(declared.example, float).tolist()).replace("Infinity", "inf")
        if self.chance(0.5):
            return example
        expression = self.expression(self.random.randint(0, max(depth, 0)))
        return f"{example} * inv_logit({expression})" if self.chance(0.4) else expression

    def listed(self, arguments):
        """Now and then with one too few, one too many, or one out of place."""
        if arguments and self.chance(0.03):
            arguments[self.random.randrange(len(arguments))] = self.random.choice([self.distribution(0), "axis=0"])
        if self.chance(0.03):
            arguments = arguments[:-1] if self.chance(0.5) else [*arguments, self.expression(0)]
        return ", ".join(arguments)

    def statement(self):
        """Its text, and the name that it defines if any."""
        pick, depth = self.random.choice, self.random.randint(1, 3)
        new = pick(["p", "μ", "_h"]) + str(len(self.names))
        match self.random.randrange(10) if self.names else 0:
            case 0 | 1 | 2:
                size = pick([f"[{pick(SIZES)}]"] * 8 + [""] * 8 + [f"[{self.expression(1)}]"])
                return f"{new}{size} ~ {self.distribution(depth - 1)}", new
            case 3 | 4:
                return f"{new} = {self.expression(depth)}", new
            case 5 | 6 | 7:
                return f"{self.name()}{f'[{pick(ITEMS)}]' * self.chance(0.15)} ~ {self.distribution(depth - 1)}", None
        return f"{pick(['target', 'target', 'prior'])} += {self.expression(depth)}", None

    def options(self):
        """Fields of a Problem besides the model, each often at fault."""
        pick, data = self.random.choice, json.loads(json.dumps(self.data))
        for _ in range(pick([0, 1, 1, 4])):
            name, cell = pick(list(data)), pick(ODD_CELLS) if self.chance(0.5) else None
            holder, key = data, name
            while isinstance(holder[key], list) and holder[key] and self.chance(0.9):
                holder, key = holder[key], self.random.randrange(len(holder[key]))
            holder[key] = json.loads(json.dumps(cell))
        if self.chance(0.1):
            columns = {name: data[name] for name in self.row_names if isinstance(data[name], list)}
            data = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]
        options = {"data": data, "missing": pick(["error", "drop", "drop"])}
        for field in ("fixed", "start"):
            if self.chance(0.35):
                options[field] = {self.element(): self.given_value() for _ in range(pick([1, 1, 2]))}
        for field, probability in (("keep", 0.3), ("observed", 0.03)):
            if self.chance(probability):
                options[field] = [pick(self.names or ["x"]), self.name()][: pick([1, 1, 2])]
        return options

    def element(self):
        return self.random.choice(self.names or ["x"]) + self.random.choice([""] * 6 + ["[0]", "[a]", "[0,1]", "[3]"])

    def given_value(self):
        values = [0.5, 0.5, 1, 2, 0, -1, 1e308, [], [[]], [1, 2], [[1], [1, 2]], self.data["v"], self.data["S"]]
        return self.random.choice(values)

    def mutated(self, text):
        """With a few characters or words changed."""
        pieces = list(text) if self.chance(0.5) else re.findall(r"\w+|\W", text)
        for _ in range(self.random.randint(1, 3)):
            at, copied = self.random.randrange(len(pieces) + 1), self.random.randrange(len(pieces) + 1)
            inserted = [[], [self.random.choice(CHARACTERS + ODD_NUMBERS)], pieces[copied : copied + 1]]
            inserted.append(pieces[at : at + 4] * self.random.choice([2, 2, 100]))
            pieces[at : at + self.random.randint(0, 1)] = self.random.choice(inserted)
        return "".join(pieces)
