"""A normal form in which equal sizes are nearly always spelled alike.

A size is a polynomial whose unknowns are variables, quotients, `max` and `min`.
Quotients by constants never nest, so halving `h` eight times, however rounded, gives one
`±((h + c) // 256) + n`. That keeps a deep model's sizes as short as a shallow one's.
"""

import functools
import math
from collections import Counter
from typing import TypeAlias

from shape_poly._algebra.expression import Claims, TooComplexError, Tree, nodes, variables

Monomial: TypeAlias = tuple[Tree, ...]
Polynomial: TypeAlias = dict[Monomial, int]
Congruences: TypeAlias = dict[Tree, tuple[int, int]]  # variable: (modulus, remainder)

MAX_TERMS = 1024


@functools.lru_cache(maxsize=4096)
def normalize(tree: Tree, given: Claims = ()) -> Tree:
    """A tree that equals `tree` wherever that is defined and `given` holds; an int if constant."""
    return _tree(_expand(tree, _congruences(given)))


def primitive_part(tree: Tree, given: Claims = ()) -> tuple[int, Tree]:
    """`(k, part)` such that `tree` is a constant plus or minus `k * part`, with the largest `k`."""
    terms = {m: c for m, c in _expand(tree, _congruences(given)).items() if m}
    k = math.gcd(*terms.values())
    sign = -1 if terms and terms[min(terms, key=str)] < 0 else 1
    return k, _tree({m: sign * c // k for m, c in terms.items()})


def _congruences(given: Claims) -> Congruences:
    found: Congruences = {}
    for claim in given:
        match claim:
            case ("==", ("mod", str(name), int(modulus)), int(remainder)):
                if 0 <= remainder < modulus:
                    found[name] = max(found.get(name, (1, 0)), (modulus, remainder))
    return found


def _expand(tree: Tree, known: Congruences) -> Polynomial:
    if isinstance(tree, int):
        return _constant(tree)
    if isinstance(tree, str):
        if tree not in known:
            return {(tree,): 1}
        modulus, remainder = known[tree]
        return _add({(("floordiv", tree, modulus),): modulus}, _constant(remainder))
    operator, *operands = tree
    if operator == "^":
        return _multiply(*[_expand(operands[0], known)] * operands[1])
    parts = [_expand(operand, known) for operand in operands]
    if operator == "+":
        return _add(*parts)
    if operator == "*":
        return _multiply(*parts)
    if operator == "floordiv":
        return _divide(parts[0], parts[1], known)
    if operator == "mod":
        if any(node[0] == "mod" and variables(node[2]) for node in nodes(operands[1])):
            # Left as it is: expanding nested symbolic divisors doubles the length at each level.
            return {(("mod", *map(_tree, parts)),): 1}
        quotient = _divide(parts[0], parts[1], known)
        return _add(parts[0], _multiply(_constant(-1), parts[1], quotient))
    return {((operator, *sorted(map(_tree, parts), key=str)),): 1}


def _divide(dividend: Polynomial, divisor: Polynomial, known: Congruences) -> Polynomial:
    if divisor.keys() == {()} and divisor[()] > 0:
        return _divide_by_constant(dividend, divisor[()], known)
    if divisor:
        k = math.gcd(*divisor.values())
        quotient, rest = _long_division(dividend, {m: c // k for m, c in divisor.items()})
        if not rest:
            return _divide_by_constant(quotient, k, known)
        if k == 1:
            return _add(quotient, {(("floordiv", _tree(rest), _tree(divisor)),): 1})
    return {(("floordiv", _tree(dividend), _tree(divisor)),): 1}


def _long_division(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest such that `dividend = quotient·divisor + rest`."""

    def rank(monomial: Monomial) -> tuple[int, list[str]]:
        return len(monomial), sorted(map(str, monomial), reverse=True)

    lead = max(divisor, key=rank)
    quotient: Polynomial = {}
    while len(quotient) < MAX_TERMS:
        fitting = [
            monomial
            for monomial, coefficient in dividend.items()
            if coefficient % divisor[lead] == 0 and Counter(lead) <= Counter(monomial)
        ]
        if not fitting:
            break
        top = max(fitting, key=rank)
        term = {tuple((Counter(top) - Counter(lead)).elements()): dividend[top] // divisor[lead]}
        quotient = _add(quotient, term)
        dividend = _add(dividend, _multiply(_constant(-1), term, divisor))
    return quotient, dividend


def _divide_by_constant(dividend: Polynomial, k: int, known: Congruences) -> Polynomial:
    """`dividend // k` for a positive `k`."""
    whole, offset = divmod(dividend.get((), 0), k)
    exact = _add({m: c // k for m, c in dividend.items() if m and c % k == 0}, _constant(whole))
    rest = {m: c for m, c in dividend.items() if m and c % k}
    if not rest:
        return exact
    common = math.gcd(k, *rest.values())
    rest, offset, k = {m: c // common for m, c in rest.items()}, offset // common, k // common

    if rest[min(rest, key=str)] < 0:  # (-x) // k = -((x + k - 1) // k)
        negated = _add(_multiply(_constant(-1), rest), _constant(k - 1 - offset))
        return _add(exact, _multiply(_constant(-1), _divide_by_constant(negated, k, known)))
    rest = _add(rest, _constant(offset))
    for monomial, coefficient in rest.items():
        match monomial:
            case (("floordiv", inner, int(a)),) if coefficient == 1 and a > 0:
                # (x // a + y) // k = (x + a·y) // (a·k). Where x // a stands for a variable of
                # known remainder, expanding the variable again would only lead back here.
                known = {} if known.get(inner, (0, 0))[0] == a else known
                others = _multiply(_constant(a), _add(rest, {monomial: -1}))
                merged = _add(_expand(inner, known), others)
                return _add(exact, _divide_by_constant(merged, a * k, known))
    return _add(exact, {(("floordiv", _tree(rest), k),): 1})


def _constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def _add(*terms: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for term in terms:
        for monomial, coefficient in term.items():
            total[monomial] = total.get(monomial, 0) + coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _multiply(*factors: Polynomial) -> Polynomial:
    product = _constant(1)
    for factor in factors:
        if len(product) * len(factor) > MAX_TERMS:
            raise TooComplexError(f"it expands to more than {MAX_TERMS} terms")
        pairs = ((m + n, c * d) for m, c in product.items() for n, d in factor.items())
        product = _add(*({tuple(sorted(m, key=str)): c} for m, c in pairs))
    return product


def _tree(polynomial: Polynomial) -> Tree:
    terms: list[Tree] = []
    for monomial, coefficient in sorted(polynomial.items(), key=str):
        factors = monomial if coefficient == 1 and monomial else (coefficient, *monomial)
        terms.append(factors[0] if len(factors) == 1 else ("*", *factors))
    return ("+", *terms) if len(terms) > 1 else terms[0] if terms else 0
