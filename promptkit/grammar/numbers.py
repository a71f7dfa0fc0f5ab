"""Numbers, within bounds and in steps."""

import math
from fractions import Fraction
from typing import NamedTuple

from promptkit.grammar.machines import Machine, Move, to_rule
from promptkit.grammar.rules import Budget, Repeat, Rule, chars, optional

# Digits are counted, or a model could write them for ever.
_DIGITS, _DECIMALS = 30, 20
_MAX_STATES = 5000

DIGIT = chars("09")
INTEGER = Rule("integer", [(optional("-"), Rule("whole", [("0",), (chars("19"), Repeat(DIGIT, 0, _DIGITS - 1))]))])
_EXPONENT = optional(chars("e", "E"), optional(chars("+", "-")), Repeat(DIGIT, 1, 2))
NUMBER = Rule("number", [(INTEGER, optional(".", Repeat(DIGIT, 1, _DECIMALS)), _EXPONENT)])


class _Rest(NamedTuple):
    """What remains to be written of a number whose length was chosen at its start."""

    whole: int
    """How many digits come before the point. It is -1 once the point is written, and -2 after a decimal."""
    low: str
    high: str
    """The least and the greatest that the remaining digits may be, with all the decimals written out."""
    remainder: int


def exact(number: float) -> Fraction:
    """The number as it was written: 0.1 is a tenth."""
    return Fraction(number if isinstance(number, int) else repr(number))


def inside(bound: float, direction: int, is_integer: bool) -> Fraction:
    """The inclusive bound for an exclusive one. A decimal that is any nearer could be read as `bound` itself."""
    if is_integer or abs(bound) > 2**53:
        return Fraction(math.floor(bound) + 1 if direction > 0 else math.ceil(bound) - 1)
    return exact(math.nextafter(bound, direction * math.inf))


def bounded(low: Fraction | None, high: Fraction | None, steps: tuple[Fraction, ...], budget: Budget) -> Rule:
    """The numbers from `low` to `high` that are multiples of all the `steps`, written with no exponent."""
    places = [next((n for n in range(_DECIMALS) if (step * 10**n).denominator == 1), _DECIMALS) for step in steps]
    decimals = min(places, default=_DECIMALS)
    scale = 10**decimals
    modulus = math.lcm(*((step * scale).numerator for step in steps))
    # Remainders multiply the states.
    largest = 10 ** (_DIGITS if modulus == 1 else 16) * scale - 1
    least = -largest if low is None else max(math.ceil(low * scale), -largest)
    most = largest if high is None else min(math.floor(high * scale), largest)
    signs = [("", max(least, 0), most), ("-", max(-most, 1), -least)]
    return Rule("number", [(sign, _unsigned(a, b, decimals, modulus, budget)) for sign, a, b in signs if a <= b])


def _unsigned(least: int, most: int, decimals: int, modulus: int, budget: Budget) -> Rule:
    """The bounds count in units of the last decimal. From 17 to 42, a first 1 leaves 7 to 9, and a 4 leaves 0 to 2."""
    starts = []
    for whole in range(1, _DIGITS + 1):
        width = whole + decimals
        low, high = max(least, 10 ** (width - 1) if whole > 1 else 0), min(most, 10**width - 1)
        if low <= high:
            starts.append(_Rest(whole, f"{low:0{width}}", f"{high:0{width}}", 0))

    def moves(rest: _Rest | None) -> list[Move]:
        if rest is None:
            return [move for start in starts for move in moves(start)]
        if not rest.low:
            return []
        if rest.whole == 0:
            return [(ord("."), ord("."), rest._replace(whole=-1))]
        found = []
        for code in range(ord(rest.low[0]), ord(rest.high[0]) + 1):
            low = rest.low[1:] if chr(code) == rest.low[0] else "0" * (len(rest.low) - 1)
            high = rest.high[1:] if chr(code) == rest.high[0] else "9" * (len(rest.low) - 1)
            remainder = (rest.remainder * 10 + int(chr(code))) % modulus
            found.append((code, code, _Rest(max(rest.whole - 1, -2), low, high, remainder)))
        return found

    def accepts(rest: _Rest | None) -> bool:
        if rest is None or rest.whole not in (0, -2):
            return False
        return not rest.low.strip("0") and rest.remainder * 10 ** len(rest.low) % modulus == 0

    return to_rule(Machine(None, moves, accepts), _MAX_STATES, budget)
