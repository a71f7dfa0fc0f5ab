"""The seal, which keeps what messages say from steering a template. docs/reference/safety.md has its rules.

A search runs on a copy of the text with the hidden matches masked, and what it finds is cut from the real one:

    "see a.com/thinking".replace("/think", "")    searches    "see a.com██████ing"    and so changes nothing
"""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from promptkit.guard import Ledger, Origin, Traced, lift, origin_runs, plain
from promptkit.mentions import Mentions
from promptkit.messages import ASSISTANT_ROLES
from promptkit.request.messages import Request
from promptkit.segments import Span
from promptkit.spelling import MASK
from promptkit.template.budget import leaves, spend, spend_on_items, weigh

_TAG = re.compile(r"[<◁][^<>\s]{2}|<\w>|\[/?[A-Z][A-Z_ ]+\]")
_JOINS = "[A-Za-z0-9<>]"
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"  # Thai, Japanese and Chinese have no spaces between words
_AMONG_WORDS = re.compile(
    f"[\\w,|] {MASK}|{MASK} [a-z]|[(\\[*“‘「]{MASK}[)\\]*”’」]|[{_UNSPACED}]{MASK}[{_UNSPACED}，。、]"
)
_SENTENCE = 200
_CUTTING = frozenset({"split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix", "replace"})
SEARCHES = _CUTTING | {"startswith", "endswith", "find", "rfind", "index", "rindex", "count"}
_TESTS = {"eq": "eq", "ne": "ne", "in": "in", "notin": "in"}


class Seal:
    """What is hidden in one render. The matches that it prevents go into the ledger."""

    def __init__(self, ledger: Ledger, request: Request) -> None:
        self._ledger, self._messages, self._is_strict = ledger, request.messages, request.sealed

    def may_hide(self, needle: str) -> bool:
        """Whether the whole of a text may be kept from matching `needle`. It is quick, and mostly says no."""
        return self._is_strict or not str.isidentifier(needle)

    def said(self, text: str) -> list[tuple[int, int, Origin]]:
        """Start, end and origin of each stretch that is a message's untrusted content or reasoning."""
        origins = self._ledger.origins
        found = [(start, end, origins[number]) for start, end, number, trusted in origin_runs(text) if not trusted]
        spend_on_items(len(found) + len(text) // 100)
        return [run for run in found if run[2].field in ("content", "reasoning")]

    def masked(self, text: str, needle: str) -> tuple[str, list[int]]:
        """`text` with the hidden matches of `needle` masked, and the messages that they were in.

        Templates escape single characters and compare messages with one another, so neither search is hidden.
        """
        pieces, messages, position, real = [], [], 0, plain(text)
        for start, end, origin in self.said(text) if len(str.strip(needle)) > 1 and not self.said(needle) else ():
            matches = list(_matches(real, plain(needle), start, end))
            if matches and origin.message is not None:
                for first, last in self._hidden(matches, real[start:end], plain(needle).strip(), origin):
                    pieces += [real[position : start + first], MASK * (start + last - max(start + first, position))]
                    position = start + last
                    messages.append(origin.message)
        return "".join(pieces) + real[position:], messages

    def _hidden(self, matches: list[Span], said: str, needle: str, origin: Origin) -> list[Span]:
        """Those of the matches in `said` that the template must not find."""
        message = self._messages[origin.message or 0]
        is_answer = message["role"] in ASSISTANT_ROLES
        if _TAG.search(needle):  # templates cut old reasoning from an answer by its tags
            return _mentioned(matches, said, needle) if is_answer and not message.get("reasoning_content") else matches
        if self._is_strict and not is_answer:
            return matches
        apart, whole = re.compile(f"(?<!{_JOINS}){re.escape(needle)}(?!{_JOINS})"), origin.text or ""
        if needle in whole and not apart.search(whole):  # the template may have sliced off what it touches
            return matches
        return [match for match in matches if not apart.match(said, match[0])]

    def report(self, messages: list[int], needle: str) -> None:
        self._ledger.hidden_matches.update(((message, plain(needle)), None) for message in messages)


current: ContextVar[Seal] = ContextVar("seal")


def _matches(text: str, needle: str, start: int, end: int) -> Iterator[Span]:
    """Where within `text[start:end]` each match lies, without the white space around the needle."""
    lead, at = len(needle) - len(needle.lstrip()), max(0, start - len(needle) + 1) - 1
    while (at := text.find(needle, at + 1, end + len(needle) - 1)) >= 0:
        spend()
        first, last = max(at + lead, start), min(at + len(needle.rstrip()), end)
        if first < last:
            yield first - start, last - start


def _mentioned(matches: list[Span], said: str, tag: str) -> list[Span]:
    """The tags that an answer only talks about. If it starts by opening a block, one of them does close that."""
    mentions, opener = Mentions(said), tag.replace("/", "")

    def is_in_a_sentence(start: int, end: int) -> bool:
        """Signs that a stream does not go by. Here a doubt keeps text, which the template would drop."""
        line = said[max(start - _SENTENCE, 0) : start].rpartition("\n")[2]
        words, is_opened, _ = line.rpartition(opener)
        is_paired = is_opened and words.rstrip()[-1:] not in ("", ">")
        is_indented = line.startswith(("    ", "\t"))  # as code
        return bool(is_paired or is_indented or _AMONG_WORDS.search(f"{line[-2:]}{MASK}{said[end : end + 2]}"))

    found = [match for match in matches if is_in_a_sentence(*match) or mentions.covers(*match)]
    if said.lstrip().startswith(opener) and found == matches:
        return found[1:]
    return found


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, str) or isinstance(right, str):
        return left == right and _may_match(left, right)
    if weigh(left) != weigh(right):
        return False
    return all(map(_may_match, leaves(left)[0], leaves(right)[0])) if isinstance(left, list | tuple) else True


def unequal(left: Any, right: Any) -> bool:
    return not equal(left, right)


def _may_match(one: str, other: str) -> bool:
    """Of two equal strings."""
    seal = current.get()
    for text, needle in ((one, other), (other, one)) if seal.may_hide(one) else ():
        # A value within a structured result has no text of its own, and may be a type that the template must know.
        if any(origin.text for _, _, origin in seal.said(text)) and (messages := seal.masked(text, needle)[1]):
            seal.report(messages, needle)
            return False
    return True


def is_hidden(text: Any) -> bool:
    """Whether a message's text is kept from being found among the template's own, as among the keys of a dict."""
    return type(text) is Traced and current.get().may_hide(text) and not _may_match(text, plain(text))


def contains(needle: Any, haystack: Any) -> bool:
    if isinstance(haystack, dict):
        return weigh(needle) in haystack and not is_hidden(needle)
    if isinstance(haystack, str):
        if needle not in haystack or search(lift(haystack), "find", needle) < 0:
            return False
        return not is_hidden(needle) or bool(current.get().said(haystack))
    if isinstance(needle, str) and current.get().may_hide(needle):
        return any(equal(needle, item) for item in weigh(haystack) if item == needle)
    return weigh(needle) in weigh(haystack)


def search(text: Traced, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A string method whose first argument is what to look for, or a tuple of such."""
    needle: Any = args[0] if args else kwargs.get("sep")
    if isinstance(needle, tuple) and name.endswith("with"):
        return any(search(text, name, each, *args[1:]) for each in needle)
    unsealed = getattr(text, name)(*args, **kwargs)
    if not isinstance(needle, str) or needle not in text:
        return unsealed
    masked, messages = current.get().masked(text, needle)
    if not messages:
        return unsealed
    if name == "replace":
        return lift(args[1]).join(search(text, "split", needle, *args[2:]))
    result = getattr(masked, name)(*args, **kwargs)
    if name in _CUTTING:
        result = _unmasked(text, name, result, len(needle))
    if result != unsealed:
        current.get().report(messages, needle)
    return result


def _unmasked(text: Traced, name: str, result: Any, needle_length: int) -> Any:
    """The same pieces of the real text."""
    if isinstance(result, str):
        return text[len(text) - len(result) :] if name == "removeprefix" else text[: len(result)]
    spend_on_items(16 * len(result))
    pieces, position = [], 0
    for piece in result:
        pieces.append(text[position : position + len(piece)])
        position += len(piece) + (needle_length if name.endswith("split") else 0)
    return type(result)(pieces)


class ComparisonsAsTests(NodeTransformer):
    """Makes `a == b` into `a is eq b`, and so on, since a sandbox chooses what its tests do."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        lefts = [node.expr, *(operand.expr for operand in node.ops)]
        if not all(isinstance(middle, nodes.Name | nodes.Const) for middle in lefts[1:-1]):
            return node  # the middle of a chain would be worked out twice
        result, *others = map(self._comparison, lefts, node.ops)
        for other in others:
            result = nodes.And(result, other)
        return result.set_lineno(node.lineno)

    def _comparison(self, left: nodes.Expr, operand: nodes.Operand) -> nodes.Expr:
        if operand.op not in _TESTS or _cannot_be_prose(left) or _cannot_be_prose(operand.expr):
            return nodes.Compare(left, [operand])
        test = nodes.Test(left, _TESTS[operand.op], [operand.expr], [], None, None)
        return nodes.Not(test) if operand.op == "notin" else test


def _cannot_be_prose(node: nodes.Expr) -> bool:
    """Most comparisons are of roles, types and numbers, and need not pay for the seal."""
    if isinstance(node, nodes.Getitem):
        return node.arg in (nodes.Const("role"), nodes.Const("type"))
    if isinstance(node, nodes.Getattr):
        return node.attr in ("role", "type", "index0", "index")
    return node == nodes.List([]) or (
        isinstance(node, nodes.Const) and not (isinstance(node.value, str) and node.value)
    )
