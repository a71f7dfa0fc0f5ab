"""How a model writes its replies, as data.

Each text is written as the template writes it. A probe word in one stands for whatever the model puts
there: the call's name, its id, an argument's key, or (`ANY`) any other word.
"""

from dataclasses import dataclass

from promptkit.request.probes import NAME

ANY = "zqany"
NAMED_ID = f"functions.{NAME}:0"
"""Kimi's call id, which is the only place where it names the function."""
KIND = "zqkind"
"""A word that says whether a value is a string."""


@dataclass(frozen=True)
class JsonCall:
    """One JSON object holds both the name and the arguments."""

    name_key: str
    arguments_key: str
    id_key: str | None


@dataclass(frozen=True)
class JsonArguments:
    """The name is in the head, and the arguments are a JSON object."""


@dataclass(frozen=True)
class TaggedArguments:
    """The name is in the head, and each argument has its own framing."""

    keys: tuple[str, ...]
    """What leads up to a value, with the key in it."""
    value_end: str
    ends: tuple[str, ...]
    """What follows the last argument, or the head if there is none."""
    string_kind: str | None = None
    """What `KIND` is for a string."""
    quote: str | None = None
    """Set where values are literals, in which this surrounds a string. Otherwise the schema types them."""
    escapes: bool = False
    """Whether a backslash escapes within a quoted string."""
    wrapper: tuple[str, str] | None = None
    """What surrounds a bare string that could be taken for markup, such as `<![CDATA[` and `]]>`."""
    entities: bool = False
    """Whether such a string is HTML-escaped."""


@dataclass(frozen=True)
class CallSyntax:
    heads: tuple[str, ...]
    """What may lead up to the first call's arguments or object."""
    body: JsonCall | JsonArguments | TaggedArguments
    tail: str = ""
    next_head: str | None = None
    closer: str = ""
    """What follows the last call."""
    python_literals: bool = False
    """The template prints a mapping in Python's notation, so the model may have learned that too."""


@dataclass(frozen=True)
class ReplySyntax:
    reasoning_open: str = ""
    reasoning_close: str = ""
    starts_in_reasoning: bool = False
    """The assistant's header itself opens the reasoning."""
    call_ends_reasoning: bool = False
    content_opens: tuple[str, ...] = ()
    content_close: str = ""
    padding: tuple[str, str] = ("", "")
    """White space that the template itself puts before and after the content."""
    header: str = ""
    """The assistant's header, which some models repeat between the blocks of one turn."""
    calls: CallSyntax | None = None
