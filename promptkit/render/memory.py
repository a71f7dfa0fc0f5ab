"""A builder's memory of the tools and messages that come with request after request.

Each is checked, traced, adapted and printed as JSON once. The template still runs on the whole chat every time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from promptkit.bounded import BoundedDict
from promptkit.guard import Entry, Ledger, Printed
from promptkit.messages import Message
from promptkit.notes import Note
from promptkit.render.adapt.adapter import Adapter, Begun
from promptkit.request.messages import Checked, Request

_CHECKED_BYTES, _TRACED_BYTES, _PRINTED_BYTES, _SEEN_BYTES = 64 << 20, 64 << 20, 32 << 20, 1 << 20
# A character is held as given, traced and adapted, with its origin. A traced string is a large object.
_BYTES_PER_CHARACTER, _BYTES_PER_VALUE, _BYTES_PER_ENTRY = 12, 500, 1_000


class TracedTools(NamedTuple):
    ledger: Ledger
    tools: list[Any] | None
    notes: list[Note]


class Memory:
    """With `plans=False` it has no room.

    The same input is checked into the same object, so all else is found by that object's id, and holds the object.
    """

    def __init__(self, remembers: bool) -> None:
        self.checked: Checked | None = BoundedDict(_CHECKED_BYTES) if remembers else None
        self._tools: BoundedDict[tuple[Adapter, int], tuple[Any, TracedTools]] = BoundedDict(_TRACED_BYTES * remembers)
        self._messages: BoundedDict[Any, tuple[Message, Entry, Begun]] = BoundedDict(_TRACED_BYTES * remembers)
        self._seen: BoundedDict[int, bool] = BoundedDict(_SEEN_BYTES * remembers)
        """A message is kept only once it has come again, or a data set would fill the memory for nothing."""
        self._printed: Printed | None = BoundedDict(_PRINTED_BYTES) if remembers else None

    def tools(self, tools: list[Any] | None, adapter: Adapter) -> TracedTools:
        """A new ledger that starts with the tools."""
        if tools is not None and (found := self._tools.get((adapter, id(tools)))):
            return TracedTools(found[1].ledger.copy(), found[1].tools, found[1].notes)
        ledger = Ledger()
        ledger.printed = self._printed
        if tools is None:
            return TracedTools(ledger, None, [])
        traced, notes = adapter.tools(ledger.value(tools, None, "tools"))
        if self._printed is not None and ledger.can_be_shared:
            known = TracedTools(ledger.copy(), traced, notes)
            self._tools.remember((adapter, id(tools)), (tools, known), _size(ledger))
        return TracedTools(ledger, traced, notes)

    def messages(
        self, request: Request, indices: Sequence[int], ledger: Ledger, adapter: Adapter, strict: bool, is_probe: bool
    ) -> list[Begun]:
        """The messages at `indices`, entered in the ledger, and adapted as far as each can be alone."""
        messages, origins, trusted_roles, all_begun = request.messages, ledger.origins, request.trusted_roles, []
        known = self._messages.finder()
        for index in indices:
            message = messages[index]
            key = id(message), index, len(origins), adapter, strict, is_probe
            if (found := known(key)) and message["role"] not in trusted_roles:
                _, entry, begun = found
                ledger.repeat(entry)
            elif not self._seen.get(id(message)):
                self._seen.remember(id(message), True, 100)
                begun = adapter.begin(ledger.message(message, index, trusted_roles), index, strict, is_probe)
            else:
                traced, new = ledger.entered(message, index, trusted_roles)
                begun = adapter.begin(traced, index, strict, is_probe)
                if new:
                    self._messages.remember(key, (message, new, begun), _size(new))
            all_begun.append(begun)
        return all_begun


NO_MEMORY = Memory(remembers=False)


def unshared(value: Any) -> Any:
    """A copy of the lists and dicts in `value`, for a template that may change them."""
    if type(value) is dict:
        return {key: unshared(item) for key, item in value.items()}
    return list(map(unshared, value)) if type(value) is list else value


def _size(traced: Ledger | Entry) -> int:
    return _BYTES_PER_CHARACTER * sum(map(len, traced.strings)) + _BYTES_PER_VALUE * traced.values + _BYTES_PER_ENTRY
