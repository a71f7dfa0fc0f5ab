"""Chat messages to exact, injection-proof token ids, and generated ids back to a clean stream."""

from promptkit.chat.builder import PromptBuilder
from promptkit.chat.check import Finding
from promptkit.chat.conversation import Conversation
from promptkit.chat.loading import build_prompt, load
from promptkit.errors import InjectionError, MessageError, ModelError, PromptkitError, PromptTooLongError, TemplateError
from promptkit.prompt.prompt import Prompt
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.results import Delta, MalformedCall, Reply, ToolCall
from promptkit.request.options import Options
from promptkit.segments import Injection, Segment
from promptkit.tokenizer.tokenizer import Tokenizer
from promptkit.training.batching import pad_batch
from promptkit.trusted import Trusted

__all__ = [
    "Conversation",
    "Delta",
    "Detokenizer",
    "Finding",
    "Injection",
    "InjectionError",
    "MalformedCall",
    "MessageError",
    "ModelError",
    "Options",
    "Prompt",
    "PromptBuilder",
    "PromptTooLongError",
    "PromptkitError",
    "Reply",
    "ReplyParser",
    "Segment",
    "TemplateError",
    "Tokenizer",
    "ToolCall",
    "Trusted",
    "build_prompt",
    "load",
    "pad_batch",
]

# Pickles name a class by its module, and must outlast any move within the package.
for _name in __all__:
    globals()[_name].__module__ = __name__
