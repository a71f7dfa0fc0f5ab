"""A builder's memory of the tools and messages that come with request after request.

Each is checked, traced, adapted and printed as JSON once. The template still runs on the whole chat every time.
Where its text then starts as the chat's last prompt did, that start is not searched again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from promptkit.bounded import BoundedDict
from promptkit.guard import Cut, Entry, Ledger, Origin, Printed, Rendering, Traced, distrust
from promptkit.messages import Message
from promptkit.notes import Note
from promptkit.render.adapt.adapter import Adapter, Begun
from promptkit.request.messages import Known, Request

_CHECKED_BYTES, _TRACED_BYTES, _PRINTED_BYTES, _PROMPT_BYTES = 64 << 20, 64 << 20, 32 << 20, 64 << 20
_NEW_MESSAGES = 16
# A character is held as given, traced and adapted, with its origin. A traced string is a large object.
_BYTES_PER_CHARACTER, _BYTES_PER_VALUE, _BYTES_PER_ENTRY = 12, 500, 1_000


TracedTools = tuple[Ledger, list[Any] | None, list[Note]]


class LastPrompt(NamedTuple):
    """A chat's last prompt, and what was found to be sound in it."""

    cut: Cut
    shown: list[Origin]
    """The origins of its request, if each that must show was found whole."""
    harmless: list[Traced]
    """The strings of its request, if none spells a control token."""
    key: int
    size: int


class Memory:
    """With `plans=False` it has no room.

    The same input is checked into the same object, so all else is found by that object's id, and holds the object.
    """

    def __init__(self, remembers: bool) -> None:
        self.checked = Known(BoundedDict(_CHECKED_BYTES), BoundedDict(_CHECKED_BYTES)) if remembers else Known()
        self._tools: BoundedDict[tuple[Adapter, int], tuple[Any, TracedTools]] = BoundedDict(_TRACED_BYTES * remembers)
        self._messages: BoundedDict[Any, tuple[Message, Entry, Begun]] = BoundedDict(_TRACED_BYTES * remembers)
        self._prompts: BoundedDict[int, LastPrompt] = BoundedDict(_PROMPT_BYTES * remembers)
        """By the id of the last message. That only finds a candidate, whose text is then compared."""
        self._printed: Printed | None = BoundedDict(_PRINTED_BYTES) if remembers else None

    def tools(self, tools: list[Any] | None, adapter: Adapter) -> TracedTools:
        """A new ledger that starts with the tools."""
        if tools is not None and (found := self._tools.get((adapter, id(tools)))):
            ledger, traced, notes = found[1]
            return ledger.copy(), traced, notes
        ledger = Ledger()
        ledger.printed = self._printed
        if tools is None:
            return ledger, None, []
        traced, notes = adapter.tools(ledger.value(tools, None, "tools"))
        if self._printed is not None and ledger.can_be_shared:
            ledger.strings = [distrust("\0".join(ledger.strings), len(ledger.origins) - 1)]  # one is quicker to search
            self._tools.remember((adapter, id(tools)), (tools, (ledger.copy(), traced, notes)), _size(ledger))
        return ledger, traced, notes

    def messages(
        self, request: Request, indices: Sequence[int], ledger: Ledger, adapter: Adapter, strict: bool, is_probe: bool
    ) -> list[Begun]:
        """The messages at `indices`, entered in the ledger, and adapted as far as each can be alone."""
        messages, trusted_roles, begin = request.messages, request.trusted_roles, adapter.begin
        if not request.recurs or self._printed is None:  # a data set would fill the memory for nothing
            return [begin(ledger.message(messages[at], at, trusted_roles), at, strict, is_probe) for at in indices]
        known, origins, all_begun = self._messages.finder(), ledger.origins, []
        for index in indices:
            message = messages[index]
            key = id(message), index, len(origins), adapter, strict
            if (found := known(key)) and message["role"] not in trusted_roles:
                _, entry, begun = found
                ledger.repeat(entry)
            else:
                traced, new = ledger.entered(message, index, trusted_roles)
                begun = begin(traced, index, strict, is_probe)
                if new:
                    self._messages.remember(key, (message, new, begun), _size(new))
            all_begun.append(begun)
        return all_begun

    def last_prompt(self, request: Request) -> LastPrompt | None:
        latest = request.messages[: -_NEW_MESSAGES - 1 : -1]
        return next(filter(None, map(self._prompts.finder(), map(id, latest))), None)

    def remember_prompt(self, request: Request, rendering: Rendering, cut: Cut, is_harmless: bool) -> None:
        """Puts this prompt in the place of the chat's last one."""
        if last := self.last_prompt(request):
            self._prompts.forget(last.key, last.size)
        ledger, key = rendering.ledger, id(request.messages[-1])
        shown, harmless = ledger.origins * rendering.is_whole, ledger.strings * is_harmless
        size = _BYTES_PER_CHARACTER * len(rendering.text) + 100 * len(cut.parts) + _size(ledger)
        self._prompts.remember(key, LastPrompt(cut, shown, harmless, key, size), size)


NO_MEMORY = Memory(remembers=False)


def unshared(value: Any) -> Any:
    """A copy of the lists and dicts in `value`, for a template that may change them."""
    if type(value) is dict:
        return {key: unshared(item) for key, item in value.items()}
    return list(map(unshared, value)) if type(value) is list else value


def shared_start(items: list[Any], earlier: list[Any]) -> int:
    """The length of `earlier` if `items` start with it, and else 0."""
    return len(earlier) if items[: len(earlier)] == earlier else 0


def _size(traced: Ledger | Entry) -> int:
    return _BYTES_PER_CHARACTER * sum(map(len, traced.strings)) + _BYTES_PER_VALUE * traced.values + _BYTES_PER_ENTRY
