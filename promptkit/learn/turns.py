"""Finding the turns in a rendering, in one pass.

Origins show where each message's data lies. Between them lies only the template's text, in which the
framing shows where a header ends and where a terminator stands.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from promptkit.errors import TemplateError
from promptkit.guard import Rendering
from promptkit.learn.turn_syntax import Header, TurnSyntax
from promptkit.messages import ASSISTANT_ROLES
from promptkit.render.changes import note_on
from promptkit.render.losses import unshown_reasoning, visible_length
from promptkit.spelling import any_of

_GENERATED_FIELDS = frozenset({"content", "reasoning", "arguments", "name"})
_UNCERTAIN = (
    "The template's header for {place} is not that of its generation prompt, so the start of the turn is uncertain."
)
_SPACES = re.compile(r"\s*")


class RenderedTurn(NamedTuple):
    """What the model generates for an assistant message. One that a tool result interrupts has two."""

    message: int
    start: int
    end: int
    terminator: str
    """What it ends with, or nothing if the template writes none here."""
    header: Header | None


@dataclass(slots=True)
class Block:
    """Consecutive data of one message, or of the tools or documents."""

    message: int | None
    start: int
    end: int
    first_word: int | None = None
    last_word: int = 0
    """With `first_word`, the extent of the data that a model would have generated."""


def find_blocks(rendering: Rendering) -> list[Block]:
    blocks, names, origins = [], set(), rendering.ledger.origins
    block: Block | None = None
    for start, end, number in rendering.data_runs:
        message, field, _ = origins[number]
        if message is None and field == "other":
            continue
        if block is None or block.message != message:
            blocks.append(block := Block(message, start, end))
        block.end = end
        # A call's name comes again in the header of its result, which is not the model's to write.
        if field in _GENERATED_FIELDS and number not in names:
            if block.first_word is None:
                block.first_word = start
            block.last_word = end
            if field == "name":
                names.add(number)
    return blocks


def find_turns(rendering: Rendering, turn_syntax: TurnSyntax) -> list[RenderedTurn]:
    return _TurnFinder(rendering, turn_syntax).find()


class _TurnFinder:
    def __init__(self, rendering: Rendering, turn_syntax: TurnSyntax) -> None:
        self._rendering, self._turn_syntax, self._text = rendering, turn_syntax, rendering.text
        self._roles = rendering.roles
        self._previous_roles = dict(zip(list(self._roles)[1:], self._roles.values(), strict=False))
        self._turns: list[RenderedTurn] = []
        self._position = 0

    def find(self) -> list[RenderedTurn]:
        blocks = find_blocks(self._rendering)
        speaking = {block.message for block in blocks if block.first_word is not None}
        assistants = {index for index, role in self._roles.items() if role in ASSISTANT_ROLES}
        wordless = deque(sorted(assistants - speaking))
        for block, following in pairwise([*blocks, Block(None, len(self._text), 0)]):
            while wordless and block.message is not None and wordless[0] < block.message:
                self._add_wordless(wordless.popleft(), block.start)
            if block.message in assistants and block.first_word is not None:
                self._add(block.message, block.first_word, block.last_word, following.start)
            elif block.end > self._position and (block.message not in assistants or block.message in speaking):
                self._position = block.end
        for message in wordless:
            self._add_wordless(message, len(self._text))
        return self._turns

    def _add(self, message: int, first_word: int, last_word: int, limit: int) -> None:
        text, prefill_start = self._text, self._rendering.prefill_start
        resumes = self._turns and self._turns[-1].message == message
        previous = "tool" if resumes else self._previous_roles.get(message)
        if prefill_start is not None and message != next(reversed(self._roles)):
            prefill_start = None
        if header := self._turn_syntax.find_header(text, self._position, first_word, previous):
            start = header.supplied_end
        elif previous in (None, "system", "developer"):
            start = first_word  # nothing ever prompts a model here, so only its words are certain
        elif previous in ASSISTANT_ROLES or not text[self._position : first_word].strip():
            start = self._position
        elif resumes:
            start = first_word
        elif prefill_start is not None:  # it has opened reasoning where the usual header closes it
            start = min(prefill_start, first_word)
        else:
            problem = note_on("turn_not_found", message, _UNCERTAIN)
            raise TemplateError(problem, "Mark it with {% generation %} tags in the template.")
        is_open = prefill_start is not None and limit == len(text)
        end, terminator = (limit, "") if is_open else self._find_end(last_word, limit)
        turn, self._position = RenderedTurn(message, start, end, terminator, header), end
        if header and terminator and text.find(seam := terminator + header.opening.header, start, end) >= 0:
            self._turns += self._cut_at_calls(turn, seam)
        else:
            self._turns.append(turn)

    def _cut_at_calls(self, turn: RenderedTurn, seam: str) -> Iterator[RenderedTurn]:
        """The model stops at a call's terminator, so a further call under a header of its own is a turn apart."""
        if turn.terminator == self._turn_syntax.after_call.terminator:
            for found in re.compile(re.escape(seam)).finditer(self._text, turn.start, turn.end):
                if not self._rendering.has_data(*found.span()):
                    yield turn._replace(end=(end := found.start() + len(turn.terminator)))
                    header = self._turn_syntax.find_header(self._text, end, turn.end, None)
                    turn = turn._replace(start=header.supplied_end if header else end, header=header)
        yield turn

    def _add_wordless(self, message: int, limit: int) -> None:
        header = self._turn_syntax.find_header(self._text, self._position, limit, self._previous_roles.get(message))
        if header:
            end, terminator = self._find_end(header.supplied_end, limit)
            if terminator or limit == len(self._text):
                self._turns.append(RenderedTurn(message, header.supplied_end, end, terminator, header))
                self._position = end

    def _find_end(self, last_word: int, limit: int) -> tuple[int, str]:
        turn_syntax, text = self._turn_syntax, self._text
        # A template may follow an unterminated call with a turn of its own, whose terminator is not the model's.
        next_turn = text.find(turn_syntax.opener, last_word, limit) if turn_syntax.opener else -1
        if next_turn >= 0 and not turn_syntax.atoms.has_marker(rest := text[last_word:next_turn]):
            return last_word + len(rest.rstrip()), ""
        if found := turn_syntax.enders.search(text, last_word, limit):
            return found.end(), found[0]
        answer, call = turn_syntax.after_answer, turn_syntax.after_call
        if found := any_of([answer.midway, call.terminator]).search(text, last_word, limit):
            return found.end(), found[0]
        end = min(limit, self._rendering.after_unknown(last_word))
        rest = text[end : min(limit, end + len(answer.text) + len(call.text))]
        return end + max(len(turn_syntax.atoms.common_prefix(rest, closing.text)) for closing in (answer, call)), ""


def without_reasoning(rendering: Rendering, turn_syntax: TurnSyntax) -> set[int]:
    """The assistant messages whose reasoning, in a field of its own or within the content, is not all there."""
    lost = set(unshown_reasoning(rendering))
    if rendering.is_whole:  # then so is each content
        return lost
    for number, (message, field, text) in enumerate(rendering.ledger.origins):
        if field != "content" or not text or message is None or rendering.roles[message] not in ASSISTANT_ROLES:
            continue
        if turn_syntax.atoms.has_marker(text) and len(printed := rendering.printed(number)) < len(text.strip()):
            # A template that moves reasoning out of the content consumes only the markers around it.
            markers = sum(map(len, turn_syntax.atoms.markers(text)))
            lost.update([message] if visible_length(printed) < visible_length(text) - markers else [])
    return lost


def find_owners(
    rendering: Rendering, turn_syntax: TurnSyntax, turns: list[RenderedTurn], first: int
) -> list[tuple[int, int]]:
    """The positions at which the text passes to another message's turn, or to -1. `first` is past the BOS."""
    text = rendering.text
    closers = any_of([turn_syntax.user_closer, turn_syntax.after_answer.terminator, turn_syntax.after_answer.midway])
    parts: list[RenderedTurn | Block] = [*turns]
    parts += [
        b for b in find_blocks(rendering) if b.message is not None and rendering.roles[b.message] not in ASSISTANT_ROLES
    ]
    parts.sort(key=_start_of)
    unplaced = rendering.roles.keys() - {part.message for part in parts}

    def after_spaces(position: int, limit: int) -> int:
        return _SPACES.match(text, position, max(position, limit)).end()  # type: ignore[union-attr]

    changes = [(0, -1)]
    position = first
    if parts and isinstance(parts[0], Block):  # a default system prompt belongs to no message
        for closer in closers.finditer(text, first, parts[0].start):
            position = (
                closer.start() if turn_syntax.after_answer.is_borrowed else after_spaces(closer.end(), parts[0].start)
            )
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        assert part.message is not None
        limit = _start_of(following) if following else len(text)
        if isinstance(part, RenderedTurn):
            before = part.message - 1 if part.message - 1 in unplaced else -1  # an empty message has no data to go by
            changes += [(position, before), (_start_of(part), part.message)]
            position = after_spaces(part.end, limit)
            continue
        changes.append((position, part.message))
        if following is None:
            prompt = turn_syntax.find_header(text, part.end, limit, rendering.roles[part.message])
            position = prompt.start if prompt and prompt.opening.is_own else limit
        elif isinstance(following, RenderedTurn) and following.message - 1 not in unplaced:
            position = limit
        elif (found := closers.search(text, part.end, limit)) and not turn_syntax.after_answer.is_borrowed:
            position = after_spaces(found.end(), limit)
        else:
            position = found.start() if found else after_spaces(part.end, limit)
    return [*changes, (position, -1)]


def _start_of(part: RenderedTurn | Block) -> int:
    if isinstance(part, RenderedTurn) and part.header and part.header.opening.is_own:
        return part.header.start
    return part.start
