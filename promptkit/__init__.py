"""Chat messages to exact, injection-proof token ids, and generated ids back to a clean stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from promptkit.chat.builder import PromptBuilder
from promptkit.chat.check import Finding
from promptkit.chat.loading import build_prompt, load
from promptkit.conversation.batching import pad_batch
from promptkit.errors import InjectionError, MessageError, ModelError, PromptkitError, PromptTooLongError, TemplateError
from promptkit.guard.trusted import Trusted
from promptkit.notes import Note
from promptkit.prompt.prompt import Prompt
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.results import Delta, MalformedCall, Reply, ToolCall
from promptkit.request.options import Options
from promptkit.segments import Injection, Segment
from promptkit.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from promptkit.batch.account import EncodedRow
    from promptkit.batch.encoder import RowEncoder
    from promptkit.batch.options import RowOptions
    from promptkit.batch.rows import read_row
    from promptkit.batch.run import write_data_set
    from promptkit.batch.summary import Summary
    from promptkit.conversation.conversation import Conversation
    from promptkit.protocols.chat import read_chat_request
    from promptkit.protocols.messages import read_messages_request
    from promptkit.protocols.request import ChatRequest
    from promptkit.protocols.responses import read_responses_request
    from promptkit.protocols.routes import write_response
    from promptkit.reply.parser import ReplyParser

__all__ = [
    "ChatRequest",
    "Conversation",
    "Delta",
    "Detokenizer",
    "EncodedRow",
    "Finding",
    "Injection",
    "InjectionError",
    "MalformedCall",
    "MessageError",
    "ModelError",
    "Note",
    "Options",
    "Prompt",
    "PromptBuilder",
    "PromptTooLongError",
    "PromptkitError",
    "Reply",
    "ReplyParser",
    "RowEncoder",
    "RowOptions",
    "Segment",
    "Summary",
    "TemplateError",
    "Tokenizer",
    "ToolCall",
    "Trusted",
    "build_prompt",
    "load",
    "pad_batch",
    "read_chat_request",
    "read_messages_request",
    "read_responses_request",
    "read_row",
    "write_data_set",
    "write_response",
]

# Many programs never use these, and should not wait for them to be imported.
_ON_DEMAND = {
    "Conversation": "conversation.conversation",
    "ReplyParser": "reply.parser",
    "ChatRequest": "protocols.request",
    "read_chat_request": "protocols.chat",
    "read_messages_request": "protocols.messages",
    "read_responses_request": "protocols.responses",
    "write_response": "protocols.routes",
    "EncodedRow": "batch.account",
    "RowEncoder": "batch.encoder",
    "RowOptions": "batch.options",
    "Summary": "batch.summary",
    "read_row": "batch.rows",
    "write_data_set": "batch.run",
}


def _export(name: str, value: Any) -> Any:
    """Makes this `value`'s module, since pickles name a class by its module and must outlast any move."""
    value.__module__ = __name__
    globals()[name] = value
    return value


for _name in set(__all__) - _ON_DEMAND.keys():
    _export(_name, globals()[_name])

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'promptkit' has no attribute {name!r}")
        return _export(name, getattr(import_module(f"promptkit.{_ON_DEMAND[name]}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
