"""What a reply parser gives."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    """The model's own, or else nine letters and digits, a form that every template accepts."""
    name: str
    arguments: dict[str, Any]

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True, slots=True)
class MalformedCall:
    """Something that the model began as a call, and that must not be run."""

    raw: str
    reason: str


@dataclass(frozen=True, slots=True)
class Delta:
    """One step of a streamed reply: some content, some reasoning, or a whole call."""

    content: str = ""
    reasoning: str = ""
    tool_call: ToolCall | None = None
    index: int = 0
    """The call's place among the calls of its reply."""

    def to_openai(self) -> dict[str, Any]:
        """The `delta` of a chat-completion chunk."""
        if self.tool_call is not None:
            return {"tool_calls": [{"index": self.index, **self.tool_call.to_openai()}]}
        return {"reasoning_content": self.reasoning} if self.reasoning else {"content": self.content}


@dataclass(frozen=True, slots=True)
class Reply:
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: Literal["stop", "tool_calls", "length"] = "stop"
    errors: list[MalformedCall] = field(default_factory=list)

    def to_message(self) -> dict[str, Any]:
        """An OpenAI-style assistant message, which `build_prompt` accepts."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message |= {"content": self.content or None, "tool_calls": [call.to_openai() for call in self.tool_calls]}
        return message
