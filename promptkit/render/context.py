"""The few messages that are rendered to learn how a chat goes on, however long it has grown.

A round is an assistant's message and all up to the next. Old rounds are left out, but only once a trial has shown
that the template writes the same without them. So one that numbers its turns, or obeys a `/no_think` from long ago,
is still given what it needs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from promptkit.errors import PromptkitError
from promptkit.messages import ASSISTANT_ROLES, USER_ROLES, Message, is_image, is_list_of_parts
from promptkit.render import probes as p
from promptkit.render.renderer import Renderer
from promptkit.request.messages import Request

_ROUNDS_AT_A_TIME = 4
"""A trial costs two renders, and so waits until it can save that many rounds."""
_MAX_NEEDED_ROUNDS = 8
"""A template that has needed so many needs them all, and further trials would only cost time."""


@dataclass(frozen=True, slots=True)
class Context:
    indices: tuple[int, ...]
    needed: frozenset[int] = frozenset()
    """The first message of each round that a trial has shown to matter."""

    def continued(self, turn: int, end: int) -> "Context":
        """This context and the messages from the sampled `turn` up to `end`. That turn replaces a prefill."""
        return Context((*(index for index in self.indices if index < turn), *range(turn, end)), self.needed)

    def shortened(self, renderer: Renderer, request: Request, *, is_trained: bool = False) -> "Context":
        """With `is_trained`, it matters too how the template writes a turn that ends the chat."""
        if len(self.needed) >= _MAX_NEEDED_ROUNDS:
            return self
        old = old_rounds(self.indices, request.messages)
        untried = [each for each in old if each[0] not in self.needed]
        if len(untried) < _ROUNDS_AT_A_TIME:
            return self
        sequel = _sequel(renderer, any(_has_image(request.messages[index]) for index in chain(*old)))
        sequels = [sequel, [*sequel, p.ANSWERS | {"reasoning_content": p.THOUGHT}]] if is_trained else [sequel]
        with_all = [_text_of_sequel(renderer, request, self.indices, each) for each in sequels]

        def without(indices: tuple[int, ...], left_out: set[int]) -> tuple[int, ...] | None:
            rest = tuple(index for index in indices if index not in left_out)
            texts = (_text_of_sequel(renderer, request, rest, each) for each in sequels)
            return rest if all(with_all) and with_all == list(texts) else None

        if rest := without(self.indices, set(chain(*untried))):
            return Context(rest, self.needed)
        rest = self.indices
        for each in old:  # a new switch may have made an earlier one needless
            rest = without(rest, set(each)) or rest
        return Context(rest, frozenset(each[0] for each in old).intersection(rest))


def old_rounds(indices: Iterable[int], messages: Sequence[Message]) -> list[list[int]]:
    """All the rounds but the opening, the one with the last question, and the last."""
    rounds: list[list[int]] = [[]]
    last_asked = rounds[0]
    for index in indices:
        if messages[index]["role"] in ASSISTANT_ROLES:
            rounds.append([])
        elif messages[index]["role"] in USER_ROLES:
            last_asked = rounds[-1]
        rounds[-1].append(index)
    return [each for each in rounds[1:-1] if each is not last_asked]


def _sequel(renderer: Renderer, with_image: bool) -> list[Message]:
    """Turns of each kind that may yet come."""
    capabilities = renderer.capabilities
    asks = p.says("user", [{"type": "image"}, {"type": "text", "text": p.FOLLOW_UP}]) if with_image else p.FOLLOWS_UP
    if not capabilities.argument_forms:
        return [p.says("assistant", p.OTHER_VALUE), asks]
    return [capabilities.turn_calling(capabilities.call(value=p.OTHER_VALUE)), p.RETURNS, p.ANSWERS, asks]


def _text_of_sequel(renderer: Renderer, request: Request, indices: tuple[int, ...], sequel: list[Message]) -> str:
    """What the template writes from the sequel's first word on, or nothing if it will not."""
    count, asks = len(request.messages), sequel[-1]["role"] in USER_ROLES
    longer = replace(request, messages=request.messages + sequel, sampled=None)
    try:
        text = renderer.render(longer, [*indices, *range(count, count + len(sequel))], generate=asks, strict=False).text
    except PromptkitError:
        return ""
    _, word, rest = text.rpartition(p.OTHER_VALUE)
    return rest if word else ""


def _has_image(message: Message) -> bool:
    content = message.get("content")
    return is_list_of_parts(content, message["role"]) and any(map(is_image, content))
