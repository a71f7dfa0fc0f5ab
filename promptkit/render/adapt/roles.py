"""Giving messages the roles, and the order of roles, that the template takes."""

from promptkit.guard import EMPTY, ROLES, distrust
from promptkit.messages import SPEAKERS, SYSTEM_ROLES, TOOL_ROLES, Message, is_structured
from promptkit.render.adapt.calls import as_json
from promptkit.render.adapt.contents import joined_contents
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes, Numbered

_USUAL_ROLES = {role: speaker for role, speaker in SPEAKERS.items() if speaker not in (role, "other")}
_ALTERNATES = "the template needs user and assistant to take turns"
_ADDED = "An empty {role} turn was put before {place}: " + _ALTERNATES + "."
_RESULT_LABEL = distrust("The result of an earlier tool call:")


class RoleAdapter:
    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities, self._facts = capabilities, capabilities.roles

    def rename(self, message: Message, index: int, changes: Changes) -> None:
        """Gives a role that the template lacks its usual name, as `assistant` for `gpt`."""
        role = message["role"]
        if role in _USUAL_ROLES and not self._capabilities.takes(str(role)):
            usual = _USUAL_ROLES[role]
            if usual == "system" or self._capabilities.takes(usual):
                sentence = "{place} has the role {role}, which the template lacks; it became {usual}."
                changes.note("role_renamed", index, sentence, role=role, usual=usual)
                message["role"] = ROLES[usual]

    def arrange(self, messages: list[Numbered], has_tools: bool, changes: Changes) -> list[Numbered]:
        messages = self._with_a_user(self._place_stray_results(messages, changes), has_tools, changes)
        if count := len([message for _, message in messages if message["role"] in SYSTEM_ROLES]):
            messages = self._place_later_instructions(messages, count == 1, changes)
            messages = self._place_opening_instructions(messages, changes)
        return self._alternate(messages, changes)

    def _place_stray_results(self, messages: list[Numbered], changes: Changes) -> list[Numbered]:
        """Turns a result whose call is gone, as after compaction, into a user's words, if the template needs a call."""
        placed, before = [], "user"
        for index, message in messages:
            if message["role"] not in TOOL_ROLES:
                if message["role"] not in SYSTEM_ROLES:
                    before = "" if message.get("tool_calls") else "assistant" if message["role"] != "user" else "user"
            elif before and not self._facts.takes_result_after(before):
                sentence = "{place} became a user message: the template takes a result only after its call."
                changes.note("result_as_user", index, sentence)
                content = joined_contents([_RESULT_LABEL, _as_text((index, message))[1]["content"]])
                message = {"role": ROLES["user"], "content": content}
            placed.append((index, message))
        return placed

    def _with_a_user(self, messages: list[Numbered], has_tools: bool, changes: Changes) -> list[Numbered]:
        """Opens a chat with an empty user's turn, if it has none there and the template needs one."""
        count = _opening_length(messages)
        first = _speaker(messages[count] if count < len(messages) else None)
        if first in ("user", "other") or (count and not self._capabilities.takes(str(messages[0][1]["role"]))):
            return messages
        has_user = any(_speaker(each) == "user" for each in messages)
        unasked = messages[: count + 1] if has_user else messages
        if first == "assistant" and any("tool_calls" in each for _, each in unasked):
            first = "call"
        if not messages or not self._facts.needs_user_before(first, count > 0, has_tools, has_user):
            return messages
        index, where = (messages[count][0], "before") if first else (messages[-1][0], "after")
        sentence = "An empty user turn was put {where} {place}: the template needs a user to speak first."
        changes.note("turn_added", index, sentence, where=where)
        return [*messages[:count], (index, {"role": ROLES["user"], "content": EMPTY}), *messages[count:]]

    def _place_opening_instructions(self, messages: list[Numbered], changes: Changes) -> list[Numbered]:
        count = _opening_length(messages)
        opening, rest = messages[:count], messages[count:]
        if not opening or not self._capabilities.takes(role := str(opening[0][1]["role"])):
            return messages
        if not all(self._facts.takes_in_a_row(role, str(each["role"])) for _, each in opening[1:]):
            opening = [_merged(opening, 0, "the template takes only one system message", changes)]
        last_user = next((at for at in reversed(range(len(rest))) if rest[at][1]["role"] == "user"), None)
        if role == "system" and last_user is not None and not self.keeps_system(rest[-1][1]["role"]):
            reason = "the template writes system text only into a user message that ends the chat"
            rest[last_user] = _merged([*opening, rest[last_user]], -1, reason, changes)
            return rest
        return opening + rest

    def _place_later_instructions(self, messages: list[Numbered], is_alone: bool, changes: Changes) -> list[Numbered]:
        """Joins system messages that the template has no place for to a neighbour, or makes them a user's words."""
        placed: list[Numbered] = []
        run: list[Numbered] = []
        for following in [*messages, None]:
            if following and following[1]["role"] in SYSTEM_ROLES:
                run.append(following)
                continue
            if not run:
                placed += [following] if following else []
                continue
            before, after = _speaker(placed[-1] if placed else None), _speaker(following)
            if reason := self._why_not(run, before, after, is_alone):
                if following and after == "tool" and placed:
                    changes.note("system_moved", run[0][0], "{place} was moved past the results of the call before it.")
                    placed.append(following)
                    continue
                if following and following[1]["role"] == "user":
                    following = _merged([*run, following], -1, reason, changes)
                elif before == "tool" and not self._facts.keeps_task_before("user"):
                    placed[-1] = _merged([_as_text(placed[-1]), *run], 0, reason, changes)
                else:
                    index, message = _merged(run, 0, reason, changes)
                    changes.note("system_as_user", index, "{place} became a user message: {reason}.", reason=reason)
                    placed.append((index, {"role": ROLES["user"], "content": message.get("content", EMPTY)}))
            else:
                placed += run
            placed += [following] if following else []
            run = []
        return placed

    def _why_not(self, run: list[Numbered], before: str, after: str, is_alone: bool) -> str:
        """Why these system messages cannot stand between those two speakers, or nothing if they can."""
        for index, message in run:
            role = str(message["role"])
            if not self._capabilities.takes(role):
                return "the template has no system role"
            following = after if index == run[-1][0] else "system"
            if before and not self._facts.takes_later(role, before, following, is_alone):
                return "the template takes system text only at the start"
            if before == "tool" and following != "user" and not self._facts.keeps_task_before(role):
                return "the template would change what comes before a system message"
        return ""

    def _alternate(self, messages: list[Numbered], changes: Changes) -> list[Numbered]:
        """Makes users and answers take turns, if the template demands it. Calls and results do not count."""
        turns: list[list[Numbered]] = []
        user_is_next = is_first = True
        gap = 0  # where a user's turn would follow the last answer
        for index, message in messages:
            role = message["role"]
            if role == "user":
                before = "assistant" if user_is_next else _speaker(turns[-1][-1])
                if before == "user" and not self._facts.takes_in_a_row("user", "user"):
                    turns[-1].append((index, message))
                    continue
                if not user_is_next and before in ("tool", "assistant") and not self._facts.takes_user_after(before):
                    changes.note("turn_added", index, _ADDED, role="assistant")
                    turns.append([(index, {"role": ROLES["assistant"], "content": EMPTY})])
                user_is_next = False
            elif role == "assistant" and not message.get("tool_calls"):
                if user_is_next and not self._facts.takes_unasked_answer(is_first):
                    changes.note("turn_added", index, _ADDED, role="user")
                    turns.insert(gap, [(index, {"role": ROLES["user"], "content": EMPTY})])
                user_is_next, is_first, gap = True, False, len(turns) + 1
            elif role in SYSTEM_ROLES and gap == len(turns):
                gap += 1
            turns.append([(index, message)])
        return [turn[0] if len(turn) == 1 else _merged(turn, 0, _ALTERNATES, changes) for turn in turns]

    def keeps_system(self, last_role: str) -> bool:
        return self._capabilities.takes("system") and (
            last_role not in ("assistant", "tool") or self._facts.keeps_system_to_the_end
        )


def _opening_length(messages: list[Numbered]) -> int:
    count = 0
    while count < len(messages) and messages[count][1]["role"] in SYSTEM_ROLES:
        count += 1
    return count


def _as_text(result: Numbered) -> Numbered:
    index, message = result
    content = message.get("content", EMPTY)
    return index, {**message, "content": as_json(content, f"messages[{index}]") if is_structured(content) else content}


def _speaker(numbered: Numbered | None) -> str:
    return SPEAKERS.get(numbered[1]["role"], "other") if numbered else ""


def _merged(messages: list[Numbered], into: int, reason: str, changes: Changes) -> Numbered:
    target, host = messages[into]
    sentence = "{place} was joined to the text of {other} by a blank line: {reason}."
    for index, _ in messages:
        if index != target:
            changes.note("messages_joined", index, sentence, other=f"messages[{target}]", reason=reason)
    return target, {**host, "content": joined_contents([message.get("content") for _, message in messages])}
