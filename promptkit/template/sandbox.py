"""The Jinja environment: that of transformers, with origins kept, searches sealed and every operation paid for."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from jinja2 import Undefined, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from promptkit.errors import TemplateError
from promptkit.guard import Traced, concat, lift, plain, recast
from promptkit.limits import check_length
from promptkit.template import sealing
from promptkit.template.budget import check_bits, keep, keep_text, metered, spend_on_items, weigh
from promptkit.template.filters import FILTERS, TESTS, check_search
from promptkit.template.printing import brace_format, percent_format, text_of

DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_VALUES = frozenset(
    {"first", "last", "index", "index0", "length", "revindex", "revindex0", "previtem", "nextitem"}
)
MUTATORS = frozenset({"append", "extend", "insert", "pop", "remove", "reverse", "setdefault", "update"})
"""Only `x.name` reaches these, so the source shows whether a template needs copies of its own to change."""
_METHODS: dict[type, frozenset[str]] = {
    list: frozenset({"copy", "count", "index"}),
    tuple: frozenset({"count", "index"}),
    dict: frozenset({"get", "items", "keys", "values", "copy", "fromkeys"}),
}
_STRING_METHODS = frozenset(name for name in dir(str) if name[0] != "_") - {"encode", "translate", "maketrans"}
_ONLY_TEXT = frozenset({Traced})
_WIDENING = ("center", "ljust", "rjust", "zfill", "expandtabs")
_SLOW_SEARCHES = frozenset({"strip", "lstrip", "rstrip", "rfind", "rindex", "rsplit", "rpartition"})
_OWN_STRING_METHODS = _STRING_METHODS - {"format", "format_map", *_WIDENING}
_READING = frozenset({"get", "items", "keys", "values"})


class Namespace:
    """`namespace()`. Its values live in a dict, out of reach of anything that reads attributes."""

    __slots__ = ("values",)

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.values: dict[str, Any] = dict(*args, **kwargs)

    def __setitem__(self, name: str, value: Any) -> None:
        self.values[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {text_of(self.values)}>"


class Generated(Traced):
    """The text of a `{% generation %}` block."""

    __slots__ = ()


BORDER = "\ufdd0"
"""What stands for `{% border %}` while a template runs. Unicode keeps this character for a program's own use."""


class _Tags(Extension):
    tags = {"generation", "border"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line, _, tag = next(parser.stream)
        if tag == "border":
            return nodes.Output([nodes.Const(BORDER)]).set_lineno(line)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body).set_lineno(line)

    def _mark(self, caller: Callable[[], Traced]) -> Generated:
        return recast(caller(), Generated)


def _raise_exception(message: Any) -> NoReturn:
    raise TemplateError(
        f"The template refuses this conversation: {plain(text_of(message)).rstrip('.'):.1000}", code="template_refused"
    )


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        # Folding constants would lose their origins, and run `9 ** 9 ** 9` before any budget exists.
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_Tags, loopcontrols])
        self.filters = FILTERS.copy()
        self.tests: dict[str, Any] = TESTS.copy()
        del self.globals["lipsum"]
        self.globals |= {"raise_exception": _raise_exception, "namespace": Namespace}

    def parse(self, source: str, name: str | None = None, filename: str | None = None) -> nodes.Template:
        tree: nodes.Template = sealing.ComparisonsAsTests().visit(super().parse(source))
        return tree

    def concat(self, pieces: Any) -> Traced:
        is_joined = type(pieces) is list and len(pieces) == 1 and type(pieces[0]) is Traced
        return pieces[0] if is_joined else keep_text(concat(pieces))

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else Undefined(None, obj, attribute)
        elif kind is Namespace:
            return obj.values[attribute] if attribute in obj.values else Undefined(None, obj, attribute)
        elif kind is LoopContext and attribute in _LOOP_VALUES:
            return getattr(obj, attribute)
        elif isinstance(obj, str):
            return self.string_method(lift(obj), attribute)
        if attribute in _METHODS.get(kind, ()):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def mutator(self, obj: Any, name: str) -> Any:
        return getattr(obj, name) if type(obj) in (list, dict) and hasattr(obj, name) else self.getattr(obj, name)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is Traced and type(obj) is dict and argument in obj and sealing.is_hidden(argument):
            return Undefined(None, obj, plain(argument))
        try:
            return obj[argument]
        except (TypeError, LookupError):
            return self.getattr(obj, plain(argument)) if isinstance(argument, str) else Undefined(None, obj, argument)

    def string_method(self, text: Traced, name: str) -> Any:
        if name == "format":
            return lambda *args, **kwargs: brace_format(self, text, args, kwargs)
        if name == "format_map":
            return partial(brace_format, self, text, ())
        if name in _WIDENING:
            return partial(_widened, plain(text), name)
        return getattr(text, name) if name in _STRING_METHODS else Undefined(None, text, name)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Past Jinja's own rules, only the objects that templates have a use for have attributes at all."""
        useful = isinstance(obj, LoopContext | Macro | tuple | range | self.globals["cycler"]) or (
            obj is dict and attr == "fromkeys"
        )
        return useful and super().is_safe_attribute(obj, attr, value)

    def call_method(self, context: Context, name: str, owner: Any, /, *args: Any) -> Any:
        """`owner.name(*args)`."""
        if type(owner) is Traced and name in _OWN_STRING_METHODS:
            return _call_on_text(owner, getattr(owner, name), args, {})
        if type(owner) is dict and name in _READING:
            return _call_on_dict(owner, name, args, {})
        return self.call(context, self.getattr(owner, name), *args)

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        """Nothing that a template can reach needs the context, so this is far simpler than Jinja's own."""
        kind = type(__obj)
        if kind is Macro:
            left_out = len(__obj.arguments) - len(args)
            if kwargs or left_out < 0 or __obj.caller or __obj.catch_kwargs or __obj.catch_varargs:
                return __obj(__context.eval_ctx, *args, **kwargs)
            return __obj._func(*args, *[missing] * left_out)  # binding nothing but positions costs a third as much
        if __obj is Namespace and not args:
            return Namespace(**kwargs)
        owner = getattr(__obj, "__self__", None) if kind is not Undefined else None
        if type(owner) is dict and __obj.__name__ in _READING:
            return _call_on_dict(owner, __obj.__name__, args, kwargs)
        if isinstance(owner, str):
            return _call_on_text(lift(owner), __obj, args, kwargs)
        if not __self.is_safe_callable(__obj):
            raise SecurityError(f"{__obj!r} is not safely callable")
        return keep(__obj(*_weighed(owner, __obj, args), **kwargs))


def _call_on_dict(owner: dict[Any, Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args and type(args[0]) is Traced and args[0] in owner and sealing.is_hidden(args[0]):
        return {}.get(*args)
    return getattr(owner, name)(*args, **kwargs)


def _call_on_text(text: Traced, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (name := method.__name__) in _SLOW_SEARCHES:
        for needle in (*args, *kwargs.values()):
            check_search(text, needle)
    result = sealing.search(text, name, *args, **kwargs) if name in sealing.SEARCHES else method(*args, **kwargs)
    return result if result is text or type(result) is bool else _keep_pieces(result)


def _widened(text: str, name: str, /, *args: Any, **kwargs: Any) -> str:
    """Calls a method that pads `text`. No chat template is known to, so the result simply counts as data."""
    width = next(iter((*args, *kwargs.values())), 8)
    check_length(len(text) + text.count("\t") * width if name == "expandtabs" else width)
    padded: str = getattr(text, name)(*args, **kwargs)
    return padded


def _keep_pieces(result: Any) -> Any:
    if isinstance(result, (list, tuple)):
        for piece in result:
            keep_text(piece)
    return keep_text(result) if isinstance(result, Traced) else result


def _weighed(owner: Any, function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, once it is paid for that the function may compare, copy or iterate over them."""
    name = getattr(function, "__name__", "") if not isinstance(function, Undefined) else ""
    if name in ("index", "count", "remove", "changed"):
        weigh((owner, args))
    elif name in ("extend", "fromkeys") and args:
        return (list(metered(args[0])), *args[1:])
    elif name in ("update", "insert", "Namespace"):
        spend_on_items(sum(len(each) for each in (owner, *args) if isinstance(each, dict | list | tuple)))
    return args


def add(*operands: Any) -> Any:
    """A chain of `+`. Strings are joined in one go."""
    if _ONLY_TEXT.issuperset(map(type, operands)):
        return keep_text(concat(operands))
    result = operands[0]
    for operand in operands[1:]:
        result = result + operand
        if type(result) is not int:
            result = keep(result)
    return result


def tilde(*operands: Any) -> Traced:
    return keep_text(concat([each if type(each) is Traced else text_of(each) for each in operands]))


def multiply(left: Any, right: Any) -> Any:
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, str):
            return keep(lift(sequence) * count)
        if isinstance(sequence, list | tuple) and isinstance(count, int):
            spend_on_items(len(sequence) * count)
    return keep(left * right)


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        check_bits((abs(base).bit_length() - 1) * exponent)
    return keep(operator.pow(base, exponent))


def modulo(left: Any, right: Any) -> Any:
    return keep(percent_format(left, right)) if isinstance(left, str) else left % right
