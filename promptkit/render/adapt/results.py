"""Placing tool results so that the model can tell which call each one answers."""

from itertools import groupby, pairwise
from typing import cast

from promptkit.guard import EMPTY, ROLES, distrust
from promptkit.messages import Message
from promptkit.render.adapt.call_ids import IdAdapter
from promptkit.render.adapt.pairing import Call, Round, pair
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes, Numbered

_NO_RESULT = "{place} has no result, and was given an empty one, so that it does not seem to have the next call's."
_ONE_AT_A_TIME = "Each call of {place} is followed by its result: the template takes one call at a time."

_Layout = dict[int, list[Numbered]]
"""What takes the place of the message at a position."""


class ResultAdapter:
    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities, self._facts = capabilities, capabilities.results
        self.ids = IdAdapter(capabilities)

    def adapt(self, messages: list[Numbered], sampled: int | None, changes: Changes) -> list[Numbered]:
        rounds = pair(messages)
        if not rounds or not self._capabilities.argument_forms:
            return messages
        self.ids.adapt(messages, [call for calls in rounds for call in calls], sampled, changes)
        layout: _Layout = {}
        for calls in rounds:
            if len(calls) == 1:
                continue
            is_parallel = any(call.number for call in calls)
            if is_parallel and not self._facts.takes_parallel_calls and messages[calls[0].turn][0] == sampled:
                index, turn = messages[calls[0].turn]  # only what follows that turn is used
                messages[calls[0].turn] = index, {**turn, "tool_calls": turn["tool_calls"][:1]}
                layout |= self._in_order(calls, messages, changes)
            elif is_parallel and not self._facts.takes_parallel_calls:
                layout |= _interleaved([[call] for call in calls], messages, changes)
            elif calls[0].turn != calls[-1].turn and not self._facts.takes_turns_in_a_row:
                turns = [list(group) for _, group in groupby(calls, lambda call: call.turn)]
                layout |= _interleaved(turns, messages, changes)
            else:
                layout |= self._in_order(calls, messages, changes)
        if not layout:
            return messages
        messages = [new for at, old in enumerate(messages) for new in layout.get(at, [old])]
        changes.order = list(dict.fromkeys(index for index, _ in messages))
        return messages

    def _in_order(self, calls: Round, messages: list[Numbered], changes: Changes) -> _Layout:
        """Puts results into the order of their calls, which is all that the model has if the prompt shows no ids."""
        wanted = [at for call in calls for at in call.results]
        skipped = _skipped(calls)
        is_sorted = all(earlier < later for earlier, later in pairwise(wanted))
        if (is_sorted and not skipped) or not any(call.is_by_id for call in calls):
            return {}
        if self._capabilities.call_ids.prints_ids:
            skipped.clear()
            if not any(call.has_new_id for call in calls):
                return {}
        elif self._facts.sorts_results and not skipped:
            return {}
        layout: _Layout = {}
        slots, placed = iter(sorted(wanted)), []
        for call in calls:
            if call in skipped:
                index = messages[call.turn][0]
                changes.note("result_missing", f"messages[{index}].tool_calls[{call.number}]", _NO_RESULT)
                placed.append((index, _empty_result(call)))
            for at in call.results:
                slot = next(slots)
                if slot != at:
                    changes.note("result_moved", messages[at][0], "{place} was moved into the order of the calls.")
                layout[slot], placed = [*placed, messages[at]], []
        return layout


def _skipped(calls: Round) -> set[Call]:
    """The calls with no result, where a later one of the same turn has one that names it."""
    last_answered = {call.turn: call.number for call in calls if call.is_by_id}
    return {call for call in calls if not call.results and call.number < last_answered.get(call.turn, 0)}


def _empty_result(call: Call) -> Message:
    call_id = distrust(call.call.get("id", ""))
    return {"role": ROLES["tool"], "content": EMPTY, "name": distrust(call.name), "tool_call_id": call_id}


def _interleaved(groups: list[list[Call]], messages: list[Numbered], changes: Changes) -> _Layout:
    """The layout in which each group of calls is a turn, and its results follow at once."""
    layout: _Layout = {}
    for group in groups:
        first = group[0]
        index, message = messages[first.turn]
        if first.number == 0:
            changes.note("calls_split", index, _ONE_AT_A_TIME)
        else:  # what was said and thought goes with the first call
            rest = {key: value for key, value in message.items() if key != "reasoning_content"}
            message = cast(Message, {**rest, "content": EMPTY})
        turn: Message = {**message, "tool_calls": [call.call for call in group]}
        results = [at for call in group for at in call.results]
        layout.setdefault(first.turn, []).extend([(index, turn), *(messages[at] for at in results)])
        layout |= {at: [] for at in results}
    return layout
