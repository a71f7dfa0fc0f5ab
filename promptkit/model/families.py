"""What is known of particular families of models, and that neither their templates nor their files show."""

from typing import NamedTuple

END_TOKENS = frozenset(
    (
        "</s> <eos> <EOT> [EOS] [EOT] [e~[ <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|call|> "
        "<|calls|> <|end|> <|end_of_text|> <|endoftext|> <|eom_id|> <|eot|> <|eot_id|> <|flush|> <|im_end|> "
        "<|return|> <|END_OF_TURN_TOKEN|> <｜end▁of▁sentence｜>"
    ).split()
)
"""Spellings that end a generation in the vocabularies that make control tokens of them."""

BLOCK_ENDS = {"<|end|>": frozenset({"<|return|>", "<|flush|>"})}
"""An end token, and those beside which it only closes one of the several blocks of a turn."""

REASONING_PAIRS = (
    ("<think>", "</think>"),
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("◁think▷", "◁/think▷"),
)
"""Markers of reasoning, for templates that mention them and never write them."""

REASONING_CLOSER = r"</[\w:|]*(?:think|thought|reason)[\w:|]*>|\[/THINK\]"
"""The look of any other such marker. Its opener is the same without the slash."""

NAMED_CALL_ID = "functions.{name}:{count}"
"""Kimi's call id, which is the only place where it names the function."""


class ReplyVariants(NamedTuple):
    """What a family's models write though its template does not.

    Each is a regular expression, in which `<|a_marker|>` is that marker, `{name}` is a tool's name, and `{rest}` is
    the least of a line that lets the rest match.
    Grammars also allow those that are only markers, words and a name.
    """

    family: str
    signs: tuple[str, ...]
    """The row holds for a template that has all of these in its text."""
    heads: tuple[str, ...] = ()
    reasoning_opens: tuple[str, ...] = ()
    content_opens: tuple[str, ...] = ()


_REST_OF_HEADER = "{rest}(?:(?:<|channel|>|<|constrain|>){rest}){0,4}<|message|>"
_RECIPIENT = r"to=(?:functions\.|(?!assistant\b|functions\.)){name}"

REPLY_VARIANTS = (
    ReplyVariants(
        "gpt-oss",
        ("to=functions.", "<|channel|>", "<|message|>"),
        heads=(
            "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
            f"{_RECIPIENT}{_REST_OF_HEADER}",
            f"<|channel|>(?:{{rest}}<|channel|>)?{{rest}}{_RECIPIENT}{_REST_OF_HEADER}",
            rf"<|channel|>{{rest}}<|constrain|>\s?functions\.{{name}}{_REST_OF_HEADER}",
        ),
        reasoning_opens=(rf"<|channel|>(?:{{rest}}<|channel|>)?\s?analysis{_REST_OF_HEADER}",),
        content_opens=(
            "<|channel|>commentary<|message|>",
            f"<|channel|>{_REST_OF_HEADER}",
            f"to=assistant{_REST_OF_HEADER}",
        ),
    ),
    ReplyVariants("Llama 3.1", ("<|start_header_id|>", "Environment: ipython"), heads=("<|python_tag|>",)),
    ReplyVariants("Kimi K3", ("<|open|>", "<|close|>", "<|sep|>"), content_opens=(r"<|open|>\s?response<|sep|>",)),
    ReplyVariants("Muse", ("to=self", "<|message|>", "<|eom|>"), content_opens=("to=commentary<|message|>",)),
)


class UnwrittenCalls(NamedTuple):
    """How a family's models write calls, where its template writes none."""

    family: str
    token: str
    """The row holds for a vocabulary that has this control token."""
    calls: str
    call: str
    argument: str
    """Its value is JSON."""
    separator: str


UNWRITTEN_CALLS = (
    UnwrittenCalls(
        "LFM2",
        "<|tool_call_start|>",
        "<|tool_call_start|>[{calls}]<|tool_call_end|>",
        "{name}({arguments})",
        "{key}={value}",
        ", ",
    ),
)
