"""How a model writes its replies, as data. The parser and the grammars are both compiled from it.

A form is a sequence of nodes, with the template's exact white space. Qwen3-Coder opens a call with

    (Token("<tool_call>"), Text("\\n<function="), Name(), Text(">\\n"))
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Token:
    """A control token. The same letters do not count."""

    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Name:
    """The tool's name."""


@dataclass(frozen=True)
class CallId:
    parts: "Form" = ()
    """What the id is made of, as in Kimi's `functions.NAME:0`. Empty if it is any word."""


@dataclass(frozen=True)
class Count:
    """A number that may change from call to call."""

    shown: int
    """What the template writes here in a chat's first calls."""


@dataclass(frozen=True)
class Key:
    """An argument's name. A closing tag may repeat it."""


@dataclass(frozen=True)
class Kind:
    """A word that gives a value's type: see `BareValues.kinds`."""


@dataclass(frozen=True)
class Arguments:
    """All the arguments, as a JSON object."""

    as_string: bool = False
    """The object's text is itself written as a JSON string."""


@dataclass(frozen=True)
class Pattern:
    """A variant from the table of families, in that table's notation. It is only read, never written."""

    source: str


Node = Token | Text | Name | CallId | Count | Key | Kind | Arguments | Pattern
Form = tuple[Node, ...]


@dataclass(frozen=True)
class BareValues:
    """A string is written as it is, and anything else as JSON, so only the schema or a `Kind` tells them apart."""

    kinds: tuple[tuple[str, str], ...] = ()
    """For each type of JSON Schema, the word that stands for `Kind`."""
    wrapper: tuple[Form, Form] | None = None
    """What surrounds a string that could be taken for markup, such as `<![CDATA[` and `]]>`."""
    entities: bool = False
    """Strings are HTML-escaped."""
    item_key: str | None = None
    """Set where objects and lists are nested `next_key value value_end`, and not JSON. Items have this key."""


@dataclass(frozen=True)
class LiteralValues:
    """Values show their own type, as in Python."""

    quote: Token | Text
    """What surrounds a string. Within `"` or `'` a backslash escapes. Within any other quote nothing does."""
    bare_keys: bool = False
    """Nested objects are `{key:value}`, and their strings have `quote` too. Otherwise what is nested is JSON."""
    words: tuple[str, str, str] = ("true", "false", "null")
    """How the template writes these three as an argument's value. Both JSON's and Python's are read."""


@dataclass(frozen=True)
class JsonCall:
    """One JSON object holds both the name and the arguments."""

    name_key: str
    arguments_key: str
    id_key: str | None
    form: Form
    """The whole object as the template writes it, from brace to brace."""


@dataclass(frozen=True)
class JsonArguments:
    """The name is in the head, and the arguments are a JSON object."""


@dataclass(frozen=True)
class TaggedArguments:
    """After a head with the name: `first_key value value_end (next_key value value_end)* end`, or `empty_end`."""

    first_key: Form
    next_key: Form
    value_end: Form
    end: Form
    empty_end: Form
    values: BareValues | LiteralValues


@dataclass(frozen=True)
class CallSyntax:
    """The calls of a turn are `lead head body tail (next_head body tail)* closer`."""

    head: Form
    body: JsonCall | JsonArguments | TaggedArguments
    tail: Form = ()
    next_head: Form | None = None
    """None where the template writes only one call in a turn."""
    closer: Form = ()
    lead: str = ""
    """The white space before `head`, in a turn with no content."""
    head_after_content: Form = ()
    """Takes the place of `lead` and `head` after content and `content_close`. Empty if the template drops content."""
    other_heads: tuple[Form, ...] = ()
    """What the model writes for `head`, though the template does not."""
    python_literals: bool = False
    """The template prints a mapping in Python's notation, so the model may have learned that too."""


@dataclass(frozen=True)
class ReplySyntax:
    """The forms that switch between blocks have no white space at either end. An empty one does not exist."""

    reasoning_open: Form = ()
    reasoning_close: Form = ()
    other_reasoning_opens: tuple[Form, ...] = ()
    other_reasoning_closes: tuple[Form, ...] = ()
    starts_in_reasoning: bool = False
    """The assistant's header itself opens the reasoning."""
    call_ends_reasoning: bool = False
    """The template writes calls without closing the reasoning that its prompt opens."""
    content_opens: tuple[Form, ...] = ()
    """The template's own comes first."""
    content_close: Form = ()
    padding: tuple[str, str] = ("", "")
    """White space that the template itself puts before and after the content."""
    header: Form = ()
    """The assistant's header, which some models repeat between the blocks of one turn."""
    calls: CallSyntax | None = None
