"""Giving calls and their results the ids by which the template ties them together."""

import hashlib
from collections import Counter
from functools import cached_property

from promptkit.guard import concat, distrust
from promptkit.messages import TOOL_ROLES
from promptkit.render import probes as p
from promptkit.render.adapt.pairing import Call
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes, Numbered
from promptkit.render.facts.calls import NUMBERED_ID

_LENGTH = len(p.CALL_ID)
_GIVEN_ID = "{place} was given the id {id!r}, as the template needs."


class IdAdapter:
    def __init__(self, capabilities: Capabilities) -> None:
        self._facts = capabilities.call_ids

    @cached_property
    def are_ignored(self) -> bool:
        """Whether the template takes any id or none, and a result without a name."""
        facts = self._facts
        has_form = facts.numbers_calls or facts.names_by_id or facts.needs_short_ids or facts.needs_letters_and_digits
        return facts.takes_missing_ids and facts.takes_repeated_ids and not (has_form or facts.needs_names)

    def adapt(self, messages: list[Numbered], calls: list[Call], sampled: int | None, changes: Changes) -> None:
        used = {call.call["id"] for call in calls if messages[call.turn][0] == sampled}  # these cannot give way
        attempts: Counter[str] = Counter()
        renamed: set[int] = set()

        def give_id(call: Call, call_id: str) -> str:
            index, turn = messages[call.turn]
            if call.turn not in renamed:
                renamed.add(call.turn)
                turn = {**turn, "tool_calls": turn["tool_calls"].copy()}
                messages[call.turn] = index, turn
            call.call = turn["tool_calls"][call.number] = {**call.call, "id": call_id}
            return call_id

        for count, call in enumerate(calls):
            index, given = messages[call.turn][0], call.call.get("id")
            if index == sampled:
                call_id = given
                if call.results and not self._facts.prints_ids:  # the model wrote none, so the application's will do
                    theirs = messages[call.results[0]][1].get("tool_call_id", call.call["id"])
                    call_id = give_id(call, distrust(theirs))
            elif self._facts.numbers_calls:
                call_id = NUMBERED_ID.format(call.name, count if self._facts.numbers_throughout else call.number)
            elif self._facts.names_by_id:
                call_id = give_id(call, _named_id(call, count, used, attempts))
            elif self._is_unfit(given, used):
                new_id = _new_id(given or f"{index}.{call.number}", used, attempts)
                call_id = give_id(call, distrust(new_id))
            else:
                call_id = given
            if index != sampled and call.call.get("id") != given:
                changes.note("id_given", f"messages[{index}].tool_calls[{call.number}]", _GIVEN_ID, id=call.call["id"])
            if call_id:
                used.add(call_id)
            call.has_new_id = call_id != given
            for at in call.results:
                messages[at] = self._tie(messages[at], call, call_id, call.has_new_id or index == sampled, changes)
        if self._facts.needs_short_ids:
            self._shorten_strays(messages, used, attempts, changes)

    def _tie(self, numbered: Numbered, call: Call, call_id: str | None, must_match: bool, changes: Changes) -> Numbered:
        index, result = numbered
        given, is_numbered = result.get("tool_call_id"), self._facts.numbers_calls or self._facts.names_by_id
        if call_id and given != call_id and (must_match if given else is_numbered or not self._facts.takes_missing_ids):
            changes.note("id_matched", index, "The id in {place} became that of its call, {id!r}.", id=call_id)
            result = {**result, "tool_call_id": distrust(call_id)}
        if "name" not in result and self._facts.needs_names:
            changes.note("name_given", index, "{place} was given the name of its call, as the template needs.")
            result = {**result, "name": distrust(call.name)}
        return index, result

    def _shorten_strays(
        self, messages: list[Numbered], used: set[str], attempts: Counter[str], changes: Changes
    ) -> None:
        """Gives an id that the template takes to each result whose call is no longer in the history."""
        for at, (index, message) in enumerate(messages):
            if message["role"] in TOOL_ROLES and self._is_refused(given := message.get("tool_call_id", "")):
                call_id = _new_id(given or str(index), used, attempts)
                messages[at] = index, {**message, "tool_call_id": distrust(call_id)}
                changes.note("id_given", index, _GIVEN_ID, id=call_id)

    def _is_unfit(self, call_id: str | None, used: set[str]) -> bool:
        if not call_id:
            return not self._facts.takes_missing_ids
        if call_id in used and not self._facts.takes_repeated_ids:
            return True
        return self._is_refused(call_id)

    def _is_refused(self, call_id: str) -> bool:
        if len(call_id) != _LENGTH:
            return self._facts.needs_short_ids
        return not (call_id.isascii() and call_id.isalnum()) and self._facts.needs_letters_and_digits


def _named_id(call: Call, count: int, used: set[str], attempts: Counter[str]) -> str:
    """The id that the model would write. One that it may have written stays, as the history may have been cut."""
    before, between, _ = NUMBERED_ID.split("{}")
    head, given = concat([before, call.name, between]), call.call.get("id", "")  # the name keeps its origin
    if given.startswith(head) and given[len(head) :].isdecimal() and given not in used:
        return concat([head, given[len(head) :]])
    while f"{head}{count + attempts[head]}" in used:
        attempts[head] += 1
    return concat([head, str(count + attempts[head])])


def _new_id(seed: str, used: set[str], attempts: Counter[str]) -> str:
    """An id of nine letters and digits. It depends only on what came before, so a growing chat keeps its prefix."""
    while True:
        attempts[seed] += 1
        call_id = hashlib.sha256(f"{attempts[seed]} {seed}".encode()).hexdigest()[:_LENGTH]
        if call_id not in used:
            return call_id
