"""Reads sizes and claims from text.

That is what users write, and also what JAX prints, since it has no public tree for its dimensions.
"""

import functools
import re
from typing import Any, NoReturn

from shape_poly._algebra.expression import (
    FLOAT_OPERATORS,
    FUNCTIONS,
    RELATIONS,
    Claim,
    TooComplexError,
    Tree,
)

MAX_DEPTH = 64
MAX_DEGREE = 64

_TOKEN = re.compile(r"\w+|\.\.\.|//|\*\*|[<>=!]=|\S")


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Tree:
    """The tree of one size, such as `2*(h + 1) // 3`."""
    parser = _Parser(text)
    return parser.finish(parser.sum())


@functools.lru_cache(maxsize=1024)
def parse_claim(text: str, with_floats: bool = False) -> Claim:
    """The tree of a comparison of two sizes, such as `h % 16 == 0`."""
    parser = _Parser(text, with_floats)
    left = parser.sum()
    relation = parser.take(*RELATIONS) or parser.fail(f"one of {' '.join(RELATIONS)}")
    return parser.finish((relation, left, parser.sum()))


def parse_list(text: str) -> list[Tree]:
    """The trees of comma-separated sizes, with the placeholders `_` and `...` left as names."""
    parser = _Parser(text)
    parser.drop_enclosing_brackets()
    items: list[Tree] = []
    while parser.tokens:
        items.append(parser.take("_", "...") or parser.sum())
        if not parser.take(","):
            break
    return parser.finish(items)


def _degree(tree: Tree) -> int:
    """The largest product of nested exponents."""
    if not isinstance(tree, tuple):
        return 1
    return max(map(_degree, tree[1:])) * (max(tree[2], 1) if tree[0] == "^" else 1)


class _Parser:
    """Recursive descent, with Python's precedence."""

    def __init__(self, text: str, with_floats: bool = False) -> None:
        self.with_floats = with_floats
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]
        self.depth = 0

    def take(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in choices else None

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(repr(token))

    def fail(self, expected: str) -> NoReturn:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        raise ValueError(f"expected {expected}, found {found}")

    def finish(self, result: Any) -> Any:
        return self.fail("an operator or the end") if self.tokens else result

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise TooComplexError(f"it is nested more than {MAX_DEPTH} deep")

    def drop_enclosing_brackets(self) -> None:
        """Reads `(a, b)` as `a, b`, but leaves `(a + 1) * (b + 1)` alone."""
        depth = 0
        for token in self.tokens[:0:-1]:
            depth += (token in "([") - (token in ")]")
            if depth == 0:
                return
        if self.tokens and self.tokens[-1] + self.tokens[0] in ("()", "[]"):
            self.tokens = self.tokens[1:-1]

    def sum(self) -> Tree:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign == "+" else ("*", -1, self.product()))
        return terms[0] if len(terms) == 1 else ("+", *terms)

    def product(self) -> Tree:
        depth = self.depth
        tree = self.power()
        while symbol := self.take("*", "//", "%"):
            if symbol == "*" and isinstance(tree, tuple) and tree[0] == "*":
                tree = (*tree, self.power())
            else:
                self.descend()
                tree = ({"*": "*", "//": "floordiv", "%": "mod"}[symbol], tree, self.power())
        self.depth = depth
        return tree

    def power(self) -> Tree:
        negative = False
        while sign := self.take("+", "-"):
            negative ^= sign == "-"
        tree = self.atom()
        if self.take("^", "**"):
            tree = ("^", tree, self.number())
            if _degree(tree) > MAX_DEGREE:
                raise TooComplexError(f"its exponents come to more than {MAX_DEGREE}")
        if negative:
            return -tree if isinstance(tree, int) else ("*", -1, tree)
        return tree

    def atom(self) -> Tree:
        function = self.take(*FUNCTIONS)
        if not function and self.with_floats and self.tokens[-2:-1] == ["("]:
            function = self.take(*FLOAT_OPERATORS)
        if function or self.tokens[-1:] == ["("]:
            self.descend()
            self.expect("(")
            tree = self.sum()
            if function in (*FUNCTIONS, "plus", "times", "over", "power"):
                self.expect(",")
                tree = (function, tree, self.sum())
            elif function:
                tree = (function, tree)
            self.expect(")")
            self.depth -= 1
            return tree
        if self.tokens and self.tokens[-1].isidentifier() and self.tokens[-1] != "_":
            return self.tokens.pop()
        return self.number("a name, a number or '('")

    def number(self, expected: str = "a number") -> int:
        if not (self.tokens and re.fullmatch(r"\d+(_\d+)*", self.tokens[-1])):
            self.fail(expected)
        return int(self.tokens.pop())
