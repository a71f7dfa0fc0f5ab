"""Running a template on blanks in place of texts, to learn what it writes whatever the texts are.

A blank stands for any text that is not just white space. It may be written, joined, trimmed and put into
JSON. If the template searches it, the answer is "not there", and what was sought becomes a guard. Every other
use raises `NeedsText`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any, NamedTuple, NoReturn

from jinja2.runtime import Context

from promptkit.spelling import any_of
from promptkit.template import sandbox
from promptkit.template.budget import spend_on_items
from promptkit.template.ledger import EMPTY
from promptkit.template.printing import text_of, tojson
from promptkit.template.traced import Traced, lift, plain


class NeedsText(BaseException):
    """Not an `Exception`, so that no filter takes it for a failure that it may pass over."""


class Hole(NamedTuple):
    text: int
    """Which of the request's texts goes here."""
    left: str | None = ""
    right: str | None = ""
    """What is stripped from each end. None is all white space."""
    quote: Callable[[str], str] | None = None
    """Set within JSON, where the text is escaped as this function does between its quotes."""

    def filled(self, texts: Sequence[str]) -> str:
        text = texts[self.text].lstrip(self.left).rstrip(self.right)
        return self.quote(text)[1:-1] if self.quote else text


@dataclass
class Guards:
    """What must hold for a template to do with texts as it did with blanks."""

    words: dict[int, Traced] = field(default_factory=dict)
    """A neutral word for each text, with that text's origin."""
    absent: set[str] = field(default_factory=set)
    most_holes: int = 0
    """In any one string that the template built, which bounds the string's length."""


current: ContextVar[Guards] = ContextVar("guards")


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NeedsText


class Blank:
    """Python code takes it for a string, and is refused. It is no `str`, so compiled code cannot read it unseen."""

    __slots__ = ("pieces",)
    __class__ = property(lambda self: Traced)
    __getattr__ = __getitem__ = __iter__ = __len__ = __hash__ = __str__ = __repr__ = __format__ = _refuse
    __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _refuse

    def __init__(self, pieces: Iterable[Traced | Hole]) -> None:
        self.pieces = [piece for piece in pieces if piece]

    def __bool__(self) -> bool:
        return True

    def __contains__(self, needle: Any) -> bool:
        return _lacks(self, needle, False)  # type: ignore[no-any-return]

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, str) and bool(other) and other in self


def _lacks(blank: Blank, needle: Any, answer: Any) -> Any:
    """`answer`, on the condition that the text does not hold `needle`."""
    if len(blank.pieces) > 1:
        raise NeedsText  # a match could span the pieces
    for each in needle if type(needle) is tuple else (needle,):
        if type(each) is not Traced or not each:
            raise NeedsText
        current.get().absent.add(plain(each))
    return answer


def _stripped(blank: Blank, ends: tuple[int, ...], chars: Any = None) -> Blank:
    """`ends` holds 0 for the left and -1 for the right. No hole is all white space, so stripping stops in it."""
    if chars is not None and not (type(chars) is Traced and chars.isspace()):
        raise NeedsText
    chars, pieces = chars and plain(chars), blank.pieces.copy()
    for end in ends:
        while not isinstance(piece := pieces[end], Hole) and not piece.strip(chars):
            del pieces[end]
        if not isinstance(piece, Hole):
            pieces[end] = piece.rstrip(chars) if end else piece.lstrip(chars)
        elif end:
            pieces[end] = piece._replace(right=_wider(piece.right, chars))
        else:
            pieces[end] = piece._replace(left=_wider(piece.left, chars))
    return Blank(pieces)


def _wider(one: str | None, other: str | None) -> str | None:
    """Stripping one set of characters and then the other is stripping the wider, if it holds the narrower."""
    if one is None or other is None:
        return None
    if set(one) <= set(other) or set(other) <= set(one):
        return max(one, other, key=lambda chars: len(set(chars)))
    raise NeedsText


def _ask(blank: Blank, method: str, *args: Any, **kwargs: Any) -> Any:
    ends = {"strip": (0, -1), "lstrip": (0,), "rstrip": (-1,)}
    if method in ends and len(args) < 2 and not kwargs:
        return _stripped(blank, ends[method], *args)
    answers = {
        **dict.fromkeys(("startswith", "endswith"), False),
        **dict.fromkeys(("removeprefix", "removesuffix", "replace"), blank),
        **dict.fromkeys(("find", "rfind"), -1),
        "split": [blank],
        "rsplit": [blank],
        "partition": (blank, EMPTY, EMPTY),
        "count": 0,
    }
    if method not in answers or not args or any(type(each) is Blank for each in args):
        raise NeedsText
    getattr("", method)(*args, **kwargs)  # wrong arguments must fail here too
    return _lacks(blank, args[0], answers[method])


def _joining(usual: Callable[..., Any], *operands: Any) -> Any:
    if not any(type(each) is Blank for each in operands):
        return usual(*operands)
    pieces: list[Traced | Hole] = []
    for each in operands:
        if type(each) not in (Blank, Traced, str):
            raise NeedsText  # such as HTML, which would escape the text
        pieces += each.pieces if type(each) is Blank else [lift(each)]
    spend_on_items(len(pieces))
    guards = current.get()
    guards.most_holes = max(guards.most_holes, list(map(type, pieces)).count(Hole))
    return Blank(pieces)


def _tojson(value: Any, ensure_ascii: bool = False, *args: Any, **kwargs: Any) -> Any:
    """Prints the value with words for its blanks, and makes holes of those."""
    words = current.get().words
    holes: dict[str, Hole] = {}
    quote = encode_basestring_ascii if ensure_ascii else encode_basestring

    def worded(item: Any) -> Any:
        if type(item) is Blank:
            hole, *others = item.pieces
            if others or not isinstance(hole, Hole):
                raise NeedsText
            word = words[hole.text]
            if holes.setdefault(quote(word)[1:-1], hole) != hole:
                raise NeedsText
            return word
        spend_on_items(0)
        if type(item) is dict:
            return {key: worded(each) for key, each in item.items()}
        return list(map(worded, item)) if type(item) is list else item

    with suppress(NeedsText):
        return tojson(value, ensure_ascii, *args, **kwargs)
    text = tojson(worded(value), ensure_ascii, *args, **kwargs)
    pieces: list[Any] = []
    position = 0
    for match in any_of(holes).finditer(text):
        pieces += [text[position : match.start()], Blank([holes[match[0]]._replace(quote=quote)])]
        position = match.end()
    return _joining(_refuse, *pieces, text[position:])


def _for_blanks(usual: Callable[..., Any], special: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *args, **kwargs: (special if type(value) is Blank else usual)(value, *args, **kwargs)


class BlankSandbox(sandbox.Sandbox):
    def __init__(self) -> None:
        super().__init__()
        self.runtime = {
            "add": partial(_joining, sandbox.add),
            "tilde": lambda *operands: _joining(sandbox.tilde, *map(text_of, operands)),
        }
        self.filters |= {"random": _refuse, "tojson": _tojson}
        for name, method in (("trim", "strip"), ("replace", "replace")):
            self.filters[name] = _for_blanks(self.filters[name], partial(_ask_by_filter, method))
        for name in ("iterable", "sequence"):
            self.tests[name] = _for_blanks(self.tests[name], bool)
        self.tests["sameas"] = _for_blanks(self.tests["sameas"], lambda _, other: isinstance(other, str) and _refuse())

    def concat(self, pieces: Any) -> Any:
        return _joining(lambda *texts: sandbox.Sandbox.concat(self, texts), *pieces)

    def string_method(self, text: Any, name: str) -> Any:
        is_method = type(text) is Blank and hasattr(str, name) and name[0] != "_"
        return partial(_ask, text, name) if is_method else super().string_method(text, name)

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        if type(__obj) is not partial or __obj.func is not _ask:
            return super().call(__context, __obj, *args, **kwargs)
        return __obj(*args, **{name: value for name, value in kwargs.items() if not name.endswith("_vars")})


def _ask_by_filter(method: str, blank: Blank, *args: Any, **kwargs: Any) -> Any:
    return _ask(blank, method, *args, **kwargs)


SANDBOX = BlankSandbox()
