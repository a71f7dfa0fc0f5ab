"""The values that a schema allows, as rules. All that they match is valid, though not all that is valid matches."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from typing import Any

from promptkit.grammar import numbers
from promptkit.grammar.expressions import FORMATS, matching
from promptkit.grammar.gbnf import is_live
from promptkit.grammar.machines import AT_START, Machine, Unenforceable, other_than
from promptkit.grammar.members import Member, members
from promptkit.grammar.notations import Framing, Notation, json_notation
from promptkit.grammar.rules import Budget, Repeat, Rule, Symbols, matches, one_of
from promptkit.grammar.schemas import KEYWORDS, Clause, Node, Nodes, Schema, type_of
from promptkit.grammar.strings import Quoting, any_text, constrained

_PLAIN_JSON = json_notation(frozenset()).values
_FIRST_CHARACTERS = {"object": "{", "array": "[(", "number": "+-.(0123456789", "integer": "+-.(0123456789"}
_MAX_KEYS = 2000


def compile_schema(root: Node, strict: bool, notation: Notation | list[Framing], budget: Budget) -> Rule:
    """The rule for a schema's values. Given framings and no notation, they are the arguments of a call."""
    budget.place = root.place
    try:
        root = Node(root.place, json.loads(json.dumps(root.value)))  # no tuples, subclasses or keys that are not text
    except (TypeError, ValueError, RecursionError) as error:
        raise root.error(f"must be a JSON Schema, as plain data: {error}.") from None
    schema = Schema(root, strict, budget)
    try:
        if isinstance(notation, Notation):
            rule = _Values(schema, keeps_order=True).value((root,), notation)
        else:
            rule = _Values(schema, keeps_order=False).value((root,), Notation((), (), notation), "object")
        schema.check_choices()
    except RecursionError:
        raise root.too_large("is nested too deeply.") from None
    if not is_live(rule):
        what = "value" if isinstance(notation, Notation) else "object"
        raise root.error(f"allows no {what} that can be written.", "Look for keywords that conflict.")
    return rule


class _Values:
    def __init__(self, schema: Schema, keeps_order: bool) -> None:
        """With `keeps_order`, an object's keys come only in the order of its schema."""
        self._schema, self._budget, self._keeps_order = schema, schema.budget, keeps_order
        self._known: dict[tuple[tuple[Clause, ...], Notation, str | None], Rule] = {}
        self._typed = cache(self._of_type)

    def value(self, nodes: Nodes, notation: Notation, only: str | None = None) -> Rule:
        """The values that meet all of `nodes`, or `only` those of one type."""
        clauses = tuple(self._schema.clauses(nodes))
        if (clauses, notation, only) in self._known:
            return self._known[clauses, notation, only]
        rule = self._known[clauses, notation, only] = Rule(only or "value")  # first, since it may hold itself
        strings = _unmistakable(notation.strings, clauses) if notation.is_untyped else notation.strings
        for clause in clauses:
            for kind in clause.types if clause.values is None else KEYWORDS:
                if only in (None, kind) or (only, kind) == ("integer", "number"):
                    rule.alternatives += self._typed(clause, only or kind, notation, strings)
        return rule

    def _of_type(self, clause: Clause, kind: str, notation: Notation, strings: tuple[Quoting, ...]) -> list[Symbols]:
        self._budget.spend(4)
        if clause.values is not None:
            return list(self._listed(clause, kind, notation, strings))
        return list(self._unlisted(clause, kind, notation, strings))

    def _unlisted(self, clause: Clause, kind: str, notation: Notation, strings: Sequence[Quoting]) -> Iterator[Symbols]:
        if kind == "string":
            yield from (each.around(self._text(clause, each, is_spare=at > 0)) for at, each in enumerate(strings))
        elif kind in ("number", "integer"):
            yield (self._number(clause, kind == "integer"),)
        elif kind in ("boolean", "null"):
            yield from ((word,) for words in notation.words for word in (words[2:] if kind == "null" else words[:2]))
        else:
            for framing in notation.containers:
                entries, may_be_empty = (self._object if kind == "object" else self._array)(clause, framing)
                yield framing.around(kind, entries)
                if may_be_empty:
                    yield framing.around(kind, None)

    def _listed(self, clause: Clause, kind: str, notation: Notation, strings: Sequence[Quoting]) -> Iterator[Symbols]:
        if not (values := self._allowed(clause, kind)):
            return
        if kind == "string":
            for quoting in strings:
                yield quoting.around(one_of(text for text in map(quoting.literal, values) if text is not None))
        elif kind in ("boolean", "null"):
            yield from ((words[(True, False, None).index(value)],) for value in values for words in notation.words)
        elif kind in ("number", "integer"):
            yield (one_of(json.dumps(value) for value in values if abs(value) < math.inf),)
        else:
            for value in values:
                node = Node(clause.nodes[0].place, _schema_of(value), json.dumps(value))
                yield from self._unlisted(Clause((node,)), kind, notation, strings)

    def _allowed(self, clause: Clause, kind: str) -> list[Any]:
        """The listed values of one type that also meet the other keywords."""
        values = [value for value in (clause.values or {}).values() if type_of(value) == kind]
        if kind == "number":  # a template that names types may call a whole number either
            values += self._allowed(clause, "integer")
        self._budget.spend(sum(4 + len(str(value)) // 8 for value in values))
        if values and any(map(clause.each, KEYWORDS["number" if kind == "integer" else kind])):
            others = Rule("others", [*self._unlisted(clause, kind, _PLAIN_JSON, _PLAIN_JSON.strings)])
            texts = (json.dumps(int(value) if kind == "integer" else value, ensure_ascii=False) for value in values)
            return [value for value, text in zip(values, texts, strict=True) if matches(others, text, self._budget)]
        return values

    def _text(self, clause: Clause, quoting: Quoting, given: Sequence[Machine] = (), is_spare: bool = False) -> Rule:
        """The text of a string. Constraints that conflict are given up one by one, unless another quoting can serve."""
        patterns = [(node, node.checked(str, "a string")) for node in clause.each("pattern")]
        patterns += [(node, FORMATS[node.value]) for node in clause.each("format") if str(node.value) in FORMATS]
        machines = [(node, machine) for node, pattern in patterns if (machine := self._matching(node, pattern))]
        least, most = clause.counts("minLength", "maxLength")
        while machines or given or least or most is not None:
            wanted = (*given, *(machine for _, machine in machines))
            if rule := self._budget.once(constrained, quoting, wanted, least, most, self._schema.strict):
                return rule
            if is_spare or not (machines or least or most is not None):
                return Rule("nothing")
            if most is not None:
                culprit, most = clause.each("maxLength")[0], None
            elif least:
                culprit, least = clause.each("minLength")[0], 0
            else:
                culprit, _ = machines.pop()
            self._schema.give_up(culprit, "it needs too many rules")
        return any_text(quoting)

    def _matching(self, node: Node, pattern: str) -> Machine | None:
        try:
            return self._budget.once(matching, pattern)
        except re.error as error:
            raise node.error(f"is not a regular expression: {error}.") from None
        except Unenforceable as reason:
            self._schema.give_up(node, str(reason))
            return None

    def _number(self, clause: Clause, is_integer: bool) -> Rule:
        low = max(_bounds(clause, "minimum", "exclusiveMinimum", 1, is_integer), default=None)
        high = min(_bounds(clause, "maximum", "exclusiveMaximum", -1, is_integer), default=None)
        whole = (Fraction(1),) if is_integer else ()
        if steps := clause.each("multipleOf"):
            if bad := next((step for step in steps if step.number() <= 0), None):
                raise bad.error(f"must be above 0, not {bad.value}.")
            try:
                return self._budget.once(numbers.bounded, low, high, (*whole, *(numbers.exact(s.value) for s in steps)))
            except Unenforceable as reason:
                self._schema.give_up(steps[0], str(reason))
        if low is None and high is None:
            return numbers.INTEGER if is_integer else numbers.NUMBER
        return self._budget.once(numbers.bounded, low, high, whole)

    def _array(self, clause: Clause, framing: Framing) -> tuple[Rule, bool]:
        """The items, if there are any, and whether there may be none."""
        least, most = clause.counts("minItems", "maxItems")
        if most is not None and least > most:
            return Rule("nothing"), False
        *first, other = clause.items
        first = (first or [other])[:most]

        def item(is_first: bool, nodes: Nodes) -> Symbols:
            self._budget.spend(8)
            return framing.entry(is_first, None, partial(self.value, nodes, framing.values))

        more = None if most is None else most - len(first)
        another = Rule("item", [] if more == 0 else [item(False, other)])
        rest = Rule("items", [(Repeat(another, max(least - len(first), 0), more),)])
        for at in reversed(range(len(first))):
            rest = Rule("items", [(*item(at == 0, first[at]), rest), *([()] if at >= max(least, 1) else [])])
        return rest if first else Rule("nothing"), least == 0

    def _object(self, clause: Clause, framing: Framing) -> tuple[Rule, bool]:
        """The members, if there are any, and whether there may be none."""
        keys, required = clause.keys, set(clause.required)
        if len(keys) > _MAX_KEYS:
            raise clause.nodes[0].too_large(f"has more than {_MAX_KEYS:,} properties.")
        least, most = clause.counts("minProperties", "maxProperties")
        if least > max(len(required), 1):
            self._schema.give_up(clause.each("minProperties")[0], "a grammar cannot tell that keys differ")
        if most is not None and most < len(keys):
            self._schema.give_up(clause.each("maxProperties")[0], "it is less than the number of properties")
        if keys and clause.each("propertyNames"):
            self._schema.give_up(clause.each("propertyNames")[0], "the object has named properties too")

        def member(name: str, key: Rule, nodes: Nodes) -> Member:
            self._budget.spend(12 + len(name) // 8 + len(clause.nodes))
            value = partial(self.value, nodes, framing.values)
            return Member(name, name in required, framing.entry(True, key, value), framing.entry(False, key, value))

        named = [member(key, self._key(key, clause, framing), clause.member(key)) for key in keys]
        room = None if most is None else max(most - len(keys), 0)
        other = None
        if clause.has_other_keys and room != 0:
            other = member("", self._other_key(clause, framing), clause.member(None))
        return members(named, other, room, self._keeps_order, self._budget), not required and not least

    def _key(self, key: str, clause: Clause, framing: Framing) -> Rule:
        ways = [quoting.around(text) for quoting in framing.keys if (text := quoting.literal(key)) is not None]
        if not ways:
            raise clause.nodes[0].error(
                f"has the key {key!r:.60}, which this template's calls cannot hold.", "Rename it.", code="unenforceable"
            )
        return Rule("key", ways)

    def _other_key(self, clause: Clause, framing: Framing) -> Rule:
        if framing.repeats_keys:
            reason = "this template writes each key twice, and a grammar can repeat only those that the schema names"
            self._schema.give_up(next(iter(clause.nodes), self._schema.root), reason)
        given = [other_than(clause.keys)] if clause.keys else []
        rule = Rule("key")
        for names in self._schema.clauses(tuple(clause.each("propertyNames"))):
            if names.values is not None:
                listed = (key for key in self._allowed(names, "string") if key not in clause.keys)
                rule.alternatives += [(self._key(key, names, framing),) for key in listed]
            elif "string" in names.valid_types:
                rule.alternatives += [quoting.around(self._text(names, quoting, given)) for quoting in framing.keys]
        return rule


def _bounds(clause: Clause, inclusive: str, exclusive: str, direction: int, is_integer: bool) -> Iterator[Fraction]:
    for node in clause.nodes:
        own = Clause((node,))
        is_open = node.value.get(exclusive) is True  # as the fourth draft has it
        for bound in own.each(inclusive):
            yield numbers.inside(bound.number(), direction, is_integer) if is_open else numbers.exact(bound.number())
        for bound in own.each(exclusive):
            if not isinstance(bound.value, bool):
                yield numbers.inside(bound.number(), direction, is_integer)


def _schema_of(value: list[Any] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, list):
        return {"prefixItems": [{"const": item} for item in value], "minItems": len(value), "maxItems": len(value)}
    properties = {key: {"const": item} for key, item in value.items()}
    return {"properties": properties, "required": list(value), "additionalProperties": False}


def _unmistakable(strings: tuple[Quoting, ...], clauses: Sequence[Clause]) -> tuple[Quoting, ...]:
    """`strings`, barred from starting as a constrained list, object or number does, lest `[1]` be read as one."""
    starts = set()
    for clause in clauses:
        for kind in clause.types if clause.values is None else map(type_of, clause.values.values()):
            if any(map(clause.each, ["enum", "const", *KEYWORDS["number" if kind == "integer" else kind]])):
                starts |= {AT_START + char for char in _FIRST_CHARACTERS.get(kind, "")}
    return tuple(quoting if quoting.opener else replace(quoting, ends=quoting.ends | starts) for quoting in strings)
