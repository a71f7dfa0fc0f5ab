"""What a template writes around an assistant's turn, learned from probes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import NamedTuple

from promptkit.messages import TOOL_ROLES, Message
from promptkit.model.families import END_TOKENS
from promptkit.render import probes as p
from promptkit.render.probing import Prober
from promptkit.spelling import Atoms, any_of


@dataclass(frozen=True)
class Opening:
    """What a template writes before an assistant's words."""

    prompt: str
    """The generation prompt."""
    header: str
    """The start of it that finished turns keep too."""
    is_own: bool = True
    """False where the previous message's framing is all that prompts the model, as with `[/INST]`."""


@dataclass(frozen=True)
class Closing:
    """What a template writes after an assistant's words."""

    text: str = ""
    """What follows the last words of a final turn, up to and with its terminator."""
    terminator: str = ""
    midway: str = ""
    """The first marker after a turn that is not the last, where the terminator is not written there."""
    is_borrowed: bool = False
    """`midway` opens the next message, and the model stops at it for want of a terminator."""


class Header(NamedTuple):
    """Where an assistant's header was found."""

    start: int
    end: int
    supplied_end: int
    """Where the text stops following the generation prompt."""
    opening: Opening


class TurnSyntax:
    def __init__(self, prober: Prober, atoms: Atoms, end_tokens: Collection[str]) -> None:
        self.prober = prober
        self.atoms = atoms
        self._end_tokens = end_tokens

    @cached_property
    def after_user(self) -> Opening | None:
        return self._opening(p.ASKS)

    @cached_property
    def after_tool(self) -> Opening | None:
        opening, usual = self._opening(p.ASKS, p.CALLS, p.RETURNS), self.after_user
        # Turns after a result may all keep their reasoning, whose opener is still no part of the header.
        is_usual = opening and usual and opening.prompt == usual.prompt and opening.header.startswith(usual.header)
        return usual if is_usual else opening

    @cached_property
    def after_answer(self) -> Closing:
        return self._closing(p.ANSWERS, p.FOLLOWS_UP, p.ANSWER)

    @cached_property
    def after_call(self) -> Closing:
        return self._closing(p.CALLS, p.RETURNS, p.VALUE)

    @cached_property
    def terminators(self) -> frozenset[str]:
        """What ends a reply, be it an answer or a call."""
        answer, call = self.after_answer, self.after_call
        return frozenset({answer.terminator or answer.midway, *({call.terminator} & END_TOKENS)} - {""})

    @cached_property
    def user_closer(self) -> str:
        """The marker, if any, that ends a user's turn."""
        closed = self._tail(p.ASKS) or ""
        return next(iter(self.atoms.markers(closed)), "")

    @cached_property
    def opener(self) -> str:
        """The marker, if any, with which the assistant's header starts, unless a model may also stop at it."""
        opening = self.after_user
        marker = next(iter(self.atoms.markers(opening.header)), "") if opening and opening.is_own else ""
        return "" if self.enders.fullmatch(marker) else marker

    @cached_property
    def enders(self) -> re.Pattern[str]:
        """The pattern of the markers at which a model stops."""
        closing = self.after_answer
        return any_of([*self._end_tokens, closing.terminator or closing.midway])

    def find_header(self, text: str, start: int, end: int, previous_role: str | None) -> Header | None:
        """The first assistant's header in `text[start:end]`."""
        for header, prompt, opening in self._after_tool_or_user if previous_role in TOOL_ROLES else self._after_user:
            if (at := text.find(header, start, end)) >= 0:
                header_end = supplied_end = at + len(header)
                if prompt != header:
                    supplied = self.atoms.common_prefix(text[at : min(end, at + len(prompt) + 128)], prompt)
                    supplied_end = max(at + len(supplied), header_end)
                return Header(at, header_end, supplied_end, opening)
        return None

    @cached_property
    def _after_user(self) -> list[tuple[str, str, Opening]]:
        return self._spellings(self.after_user)

    @cached_property
    def _after_tool_or_user(self) -> list[tuple[str, str, Opening]]:
        return self._spellings(self.after_tool) + self._after_user

    def _spellings(self, opening: Opening | None) -> list[tuple[str, str, Opening]]:
        """Each text that its header may have, with the generation prompt from the same point on."""
        if opening is None:
            return []
        # Text that closes the previous message may vary with that message, and white space with this one.
        markers = [] if opening.is_own else self.atoms.markers(opening.header)
        skips = (0, opening.header.rfind(markers[-1])) if markers else (0,)
        headers = product(skips, (opening.header, opening.header.rstrip()))
        return [(header[skip:], opening.prompt[skip:], opening) for skip, header in headers]

    def body_of(self, turn: Message) -> str:
        """What a model would write for this turn, after its header and before its terminator."""
        tools = p.TOOLS if "tool_calls" in turn else None
        text = self.prober.text(p.ASKS, turn, tools=tools) or ""
        _, found, text = text.rpartition(p.QUESTION)
        if not found or self.after_user is None:
            return ""
        header = self.find_header(text, 0, len(text), "user")
        if header:
            text = text[header.end :]
        else:
            text = self.atoms.after_common_prefix(text, self._tail(p.ASKS, generate=True) or "")
        last_word = max((word.end() for word in p.WORD.finditer(text)), default=0)
        if ender := self.enders.search(text, last_word):
            return text[: ender.start()]
        # A call may have a terminator of its own, which this vocabulary does not know for one.
        terminator = self.after_call.terminator if tools else ""
        return text.rpartition(terminator)[0] if terminator in END_TOKENS and terminator in text else text

    def _tail(self, *messages: Message, generate: bool = False) -> str | None:
        """What follows the last probe word."""
        text = self.prober.text(*messages, generate=generate)
        return None if text is None else p.WORD.split(text)[-1]

    def _opening(self, *history: Message) -> Opening | None:
        prompted, closed = self._tail(*history, generate=True), self._tail(*history)
        texts = [self.prober.text(*history, p.ANSWERS, *rest) or "" for rest in ((), (p.FOLLOWS_UP,))]
        leads = [p.WORD.split(text.partition(p.ANSWER)[0])[-1] for text in texts if p.ANSWER in text]
        if prompted is None or not leads:
            return None
        prompt = self.atoms.after_common_prefix(prompted, closed or "").lstrip()
        is_own = bool(prompt)
        prompt = prompt or prompted
        header = ""
        for atom in self.atoms.split(prompt):
            if not all(header + atom in lead for lead in leads):
                break
            header += atom
        thought = self.prober.text(*history, p.ANSWERS | {"reasoning_content": p.THOUGHT}) or ""
        lead = p.WORD.split(thought.partition(p.THOUGHT)[0])[-1] if p.THOUGHT in thought else ""
        if is_own and lead and header not in lead:  # it ends in an empty block of reasoning, as with thinking off
            own_lead = self.atoms.after_common_prefix(lead, closed or "").lstrip()
            header = self.atoms.common_prefix(header, own_lead) or header
        if prompt.strip() and not header.strip():  # finished turns have a header of their own, or none
            shared = reduce(self.atoms.common_prefix, leads, prompted)
            if shared.strip() and (leads[0].startswith(prompted) or prompted.startswith(leads[0])):
                return Opening(prompted, shared, False)
            header = prompt = self.atoms.after_common_prefix(leads[0], prompted).lstrip()
        return Opening(prompt, header, is_own)

    def _closing(self, turn: Message, following: Message, word: str) -> Closing:
        alone = self.prober.text(p.ASKS, turn) or ""
        if word not in alone:
            return Closing()
        final = self._without_unasked_prompt(p.WORD.split(alone)[-1])
        text = self.prober.text(p.ASKS, turn, following) or ""
        midway = p.WORD.split(text.rpartition(word)[2])[0] if word in text else final
        shared = self.atoms.common_prefix(final, midway)
        markers = self.atoms.markers(shared) or self.atoms.markers(final)
        terminator = next((marker for marker in markers if marker in self._end_tokens), markers[-1] if markers else "")
        written = final[: final.index(terminator) + len(terminator)] if terminator else shared.rstrip()
        rest = midway[len(shared) :]
        next_marker = next(iter(self.atoms.markers(rest)), "")
        # The last marker of a call may only close the call.
        is_terminated = terminator and terminator in shared and (word == p.ANSWER or terminator in self._end_tokens)
        if is_terminated or not rest.lstrip().startswith(next_marker):
            next_marker = ""
        opens_messages = next_marker != self.user_closer and next_marker in text.partition(p.QUESTION)[0]
        return Closing(written, terminator, next_marker, bool(next_marker) and opens_messages)

    def _without_unasked_prompt(self, final: str) -> str:
        """The text less the generation prompt in which some templates end though none is asked for."""
        opening = self.after_user
        markers = self.atoms.markers(opening.prompt) if opening else []
        if opening is None or not markers:
            return final
        if opening.is_own:
            return final if markers[0] in self._end_tokens else final.partition(markers[0])[0]
        return final.removesuffix(opening.prompt.partition(markers[0])[2]) if markers[1:] else final
