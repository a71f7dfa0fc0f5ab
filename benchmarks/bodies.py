"""A chat and its tools, as the body of each protocol."""

import json
from typing import Any


def body_of(protocol: str, messages: list[Any], tools: list[Any] | None) -> dict[str, Any]:
    """`messages` start with the system's, and are in the form of chat completions, with one call in a turn."""
    functions = [each["function"] for each in tools or ()]
    if protocol == "chat":
        return {"messages": messages, "tools": tools}
    if protocol == "responses":
        return {"input": list(map(_item, messages)), "tools": [{"type": "function", **each} for each in functions]}
    return {
        "system": messages[0]["content"],
        "messages": list(map(_turn, messages[1:])),
        "tools": [{"input_schema": each["parameters"], **each, "parameters": None} for each in functions],
    }


def _item(message: Any) -> Any:
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    for call in message.get("tool_calls", ()):
        return {"type": "function_call", "call_id": call["id"], **call["function"]}
    return message


def _turn(message: Any) -> Any:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        return {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call["id"], "name": name, "input": arguments}],
        }
    return message
