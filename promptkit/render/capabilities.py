"""What a template can take as given. Each fact is probed when it is first needed, and then remembered."""

import json
from functools import cached_property
from typing import Any, cast

from promptkit.render.probing import Prober
from promptkit.request import probes as p
from promptkit.request.probes import ANSWERS, ASKS, CALLS, FOLLOWS_UP, RETURNS, call, says
from promptkit.request.shapes import PART_TYPES, REASONING_KEYS, Json, Message

ABSENT: Any = object()

_ARGUMENTS = {p.KEY: p.VALUE}
_STRUCTURED_RESULT = {p.OTHER_KEY: p.RESULT}
_ARGUMENTS_JSON = json.dumps(_ARGUMENTS)


class Capabilities:
    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self._known: dict[tuple[str, str], bool] = {}

    @cached_property
    def answers_probes(self) -> bool:
        """If not, nothing can be learned, and requests are passed on as given."""
        return self.takes_strings("user") or self.takes_parts("user")

    @cached_property
    def roles_taking_strings(self) -> frozenset[str]:
        return frozenset(filter(self.takes_strings, ("system", "user", "assistant")))

    def takes_strings(self, role: str) -> bool:
        if ("strings", role) not in self._known:
            self._known["strings", role] = p.SYSTEM in self._with_content(role, p.SYSTEM)
        return self._known["strings", role]

    def takes_parts(self, role: str) -> bool:
        """Whether the text of every part shows, and not as part of a printed list."""
        if ("parts", role) not in self._known:
            text = self._with_content(role, [{"type": "text", "text": word} for word in (p.SYSTEM, p.THOUGHT)])
            printed = any(f"{p.SYSTEM}{quote}" in text and f"{quote}text{quote}" in text for quote in ("'", '"', '\\"'))
            self._known["parts", role] = p.SYSTEM in text and p.THOUGHT in text and not printed
        return self._known["parts", role]

    def takes(self, role: str) -> bool:
        return self.takes_strings(role) or self.takes_parts(role)

    def shows_part(self, role: str, part: Json) -> bool:
        """Whether a part like this one, which is not text, leaves any trace."""
        kind = str(part.get("type"))
        text = {"type": "text", "text": p.SYSTEM}
        sample = {
            key: value if key == "type" else {"url": p.VALUE} if isinstance(value, dict) else p.VALUE
            for key, value in part.items()
        }
        if (kind, role) not in self._known or kind not in PART_TYPES:
            shows = self._with_content(role, [sample, text]) != self._with_content(role, [text])
            if kind not in PART_TYPES:
                return shows  # not remembered, since the caller chooses these names
            self._known[kind, role] = shows
        return self._known[kind, role]

    def _with_content(self, role: str, content: Any) -> str:
        if role == "user":
            return self.prober.text(says(role, content)) or ""
        if role in ("system", "developer"):
            return self._text(says(role, content), ASKS, keep=0)
        if role == "assistant":
            return self._text(ASKS, says(role, content), keep=1)
        return self._text(ASKS, self.calling, {**RETURNS, "role": role, "content": content}, keep=2)

    def _text(self, *messages: Message, keep: int = -1, tools: list[Any] | None = None) -> str:
        """A probe's text, with all contents but one in the form that the template needs."""
        if not self.takes_strings("user"):
            messages = tuple(each if at == keep else _in_parts(each) for at, each in enumerate(messages))
        return self.prober.text(*messages, tools=tools) or ""

    @cached_property
    def takes_several_system_messages(self) -> bool:
        text = self._text(says("system", p.SYSTEM), says("system", p.THOUGHT), ASKS)
        return p.SYSTEM in text and p.THOUGHT in text

    @cached_property
    def takes_structured_results(self) -> bool:
        texts = [self._with_content("tool", result) for result in (_STRUCTURED_RESULT, [_STRUCTURED_RESULT])]
        return all(p.RESULT in text and repr(_STRUCTURED_RESULT) not in text for text in texts)

    @cached_property
    def shows_tools(self) -> bool:
        return p.NAME in self._text(ASKS, tools=p.TOOLS)

    @cached_property
    def ignores_empty_tools(self) -> bool:
        without = self.prober.exactly((ASKS,), None, True)
        return without is None or without == self.prober.exactly((ASKS,), [], True)

    @cached_property
    def ignores_empty_calls(self) -> bool:
        return self._text(ASKS, {**ANSWERS, "tool_calls": []}, FOLLOWS_UP) == self._text(ASKS, ANSWERS, FOLLOWS_UP)

    @cached_property
    def reasoning_key(self) -> str | None:
        """A key under which the template prints a final turn's reasoning."""
        for key in REASONING_KEYS:
            if any(
                p.THOUGHT in self._text(ASKS, cast(Message, {**turn, key: p.THOUGHT}))
                for turn in (ANSWERS, self.calling)
            ):
                return key
        return None

    @cached_property
    def _calls(self) -> dict[tuple[Any, type], str]:
        """The text of a call, for each form of empty content and of arguments with which it shows."""
        texts = {}
        for content in (ABSENT, "", None):
            for arguments in (_ARGUMENTS, _ARGUMENTS_JSON):
                turn = with_content({**CALLS, "tool_calls": [call(arguments)]}, content)
                text = self._text(ASKS, turn, tools=p.TOOLS)
                if p.VALUE not in text:
                    text = self._text(ASKS, turn, RETURNS, tools=p.TOOLS)
                if p.VALUE in text:
                    texts[content, type(arguments)] = text
        return texts

    @cached_property
    def argument_forms(self) -> list[type]:
        """`dict`, `str` or both: the forms in which arguments print properly."""
        texts = {form: text for (_, form), text in self._calls.items()}
        garbled: dict[type, str] = {dict: repr(_ARGUMENTS), str: json.dumps(_ARGUMENTS_JSON)}
        return [form for form, text in texts.items() if garbled[form] not in text] or list(texts)

    @cached_property
    def prints_python(self) -> bool:
        return any(repr(_ARGUMENTS) in text for text in self._calls.values())

    @cached_property
    def empty_contents(self) -> list[Any]:
        """What may stand for no content beside a call, without losing the call or printing `None`."""
        counts = {
            content: text.count("None") for (content, form), text in self._calls.items() if form in self.argument_forms
        }
        return [content for content, count in counts.items() if count == min(counts.values())]

    @cached_property
    def calling(self) -> Message:
        """A turn that makes a call, in a form that the template takes."""
        if not self.argument_forms:
            return CALLS
        arguments = _ARGUMENTS if dict in self.argument_forms else _ARGUMENTS_JSON
        content = "" if "" in self.empty_contents else self.empty_contents[0]
        return with_content({**CALLS, "tool_calls": [call(arguments)]}, content)


def with_content(message: Message, content: Any) -> Message:
    if content is ABSENT:
        return cast(Message, {key: value for key, value in message.items() if key != "content"})
    return {**message, "content": content}


def _in_parts(message: Message) -> Message:
    content = message.get("content")
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message
