"""Nearly every id is plain text in the middle of a block or a value. What it does there is worked out once.

The readers do not see such an id. Before any other, they are handed what they have missed.
"""

import codecs
from typing import NamedTuple

from promptkit.model.ids import token_id
from promptkit.reply.blocks import BlockReader
from promptkit.reply.channel import piece
from promptkit.reply.cursor import Passage
from promptkit.reply.detokenizer import Decoding, TokenTexts
from promptkit.reply.literals import StringSender, dumps, padding_start, unescaped
from promptkit.reply.outbox import fragment_of
from promptkit.reply.results import Delta
from promptkit.reply.stops import cut_at_stop

_STEP_BYTES, _LONGEST_WAIT = 500, 32

Effect = tuple[Delta | None, Delta | None, str, int]
"""What is sent, white space that is held back, text that the readers need later, and where the text starts to wait."""


class Words(NamedTuple):
    """Content or reasoning."""

    passage: Passage
    is_reasoning: bool
    stops: frozenset[str]

    def effect(self, text: str) -> Effect | None:
        cut, stop = cut_at_stop(text, self.stops)
        return None if stop else (*piece(text[:cut], self.is_reasoning), "", cut)


class Unsent(NamedTuple):
    """A part of a call that nobody waits for."""

    passage: Passage

    def effect(self, text: str) -> Effect:
        return None, None, text, len(text)


class Fragments(NamedTuple):
    """A string among arguments that are streamed."""

    passage: Passage
    has_escapes: bool
    padding: str
    call_index: int

    def effect(self, text: str) -> Effect:
        text = text[: padding_start(text, self.padding)]
        fragment = dumps(unescaped(text) if self.has_escapes else text)[1:-1]
        return fragment_of(self.call_index, fragment) if fragment else None, None, text, len(text)


Flow = Words | Unsent | Fragments


def flow_of(blocks: BlockReader) -> Flow | None:
    """Where plain text goes now, unless that depends on more than the text."""
    cursor, channel = blocks.cursor, blocks.channel
    if passage := blocks.within_call:
        return Unsent(passage)
    if not (passage := cursor.passing):
        return None
    if cursor.taken is None:
        stops = channel.stops.texts if channel.stops else frozenset()
        return Words(passage, channel.is_reasoning, stops) if channel.is_flowing else None
    if not isinstance(sender := cursor.consumer, StringSender):
        return Unsent(passage)
    return Fragments(passage, sender.has_escapes, sender.padding, blocks.outbox.index) if sender.is_flowing else None


Step = tuple[Delta | None, Delta | None, str, "Steps"]
"""As `Effect`, but it ends with the table for the next id."""


class Steps(dict[int, Step | None]):
    """What each id does in one flow, while the same bytes wait. None is for an id that the readers must see."""

    __slots__ = ("_decoding", "_texts", "flow", "waiting")

    def __init__(self, texts: TokenTexts, decoding: Decoding, flow: Flow | None, waiting: bytes) -> None:
        """`waiting` may yet become a character, a stop string, a marker, an escape or padding."""
        self._texts, self._decoding, self.flow, self.waiting = texts, decoding, flow, waiting

    def __missing__(self, token: int) -> Step | None:
        if self.flow is None:
            return None
        token = token_id(token)
        if token not in self:  # a scalar of torch is equal to no key
            self._texts.tables.charge(_STEP_BYTES)
            self[token] = self._work_out(token, self.flow)
        return self[token]

    def _work_out(self, token: int, flow: Flow) -> Step | None:
        texts, decoding = self._texts, self._decoding
        if token in decoding.stood_in_for or token in texts.end_ids or not (data := texts.bytes_of(token)):
            return None
        data = self.waiting + data
        text, used = codecs.utf_8_decode(data, "replace")
        cut, stop = cut_at_stop(text, decoding.stops) if decoding.stops else (len(text), "")
        passed = None if stop else flow.passage.length_in(text[:cut])
        if passed is None or not (effect := flow.effect(text[:passed])):
            return None
        body, space, unread, cut = effect
        waiting = text[cut:].encode() + data[used:]
        if len(waiting) > _LONGEST_WAIT:
            return None
        return body, space, unread, self if waiting == self.waiting else steps_for(texts, decoding, flow, waiting)


def steps_for(texts: TokenTexts, decoding: Decoding, flow: Flow | None, waiting: bytes = b"") -> Steps:
    steps: Steps | None = texts.tables.get(key := (decoding, flow, waiting))
    if steps is None:
        steps = Steps(texts, decoding, flow, waiting)
        texts.keep(key, steps, decoding.stops | (flow.stops if isinstance(flow, Words) else frozenset()))
    return steps
