"""The replies of llama.cpp's tests/test-chat.cpp, read in place by running the little C++ that they are written in."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from tests import material

_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|R"([^()\s]*)\((?s:.*?)\)\1"|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)+'|[\w:]*\w|==|\S"""
)


@dataclass
class Case:
    template: str
    """Its name, or its source if it has no file."""
    specials: list
    text: str
    settings: dict = field(default_factory=dict)
    """The arguments of each method of the test's chain."""


def _message(content="", reasoning="", name="", arguments="", call_id=""):
    calls = [[name, arguments, call_id]] if name else []
    return {"role": "assistant", "content": content, "reasoning_content": reasoning, "calls": calls}


_FUNCTIONS = {
    "simple_assist_msg": _message,
    "message_with_tool_calls": lambda *call: _message("", "", *call),
    "message_with_tool_calls_and_reasoning": lambda name, arguments, thought: _message("", thought, name, arguments),
    "message_with_content_and_tool_call": lambda content, *call: _message(content, "", *call),
    "message_with_reasoning_and_tool_call": lambda thought, *call: _message("", thought, *call),
    "message_with_reasoning_content_and_multiple_tool_calls": (
        lambda thought, content, calls: _message(content, thought) | {"calls": calls}
    ),
    "common_chat_templates_init": lambda _, source: source,
    "common_chat_templates_ptr": lambda source: source,
    "common_chat_tools_parse_oaicompat": lambda tools: tools,
    "json::parse": json.loads,
    "json": lambda pairs: json.dumps(dict(pairs)),
    "std::string": str,
    "peg_tester": lambda path, *more: Case(more[0] if more[1:] else path.split("/")[-1].removesuffix(".jinja"), [], ""),
}


def _string(token):
    if token[0] == "R":
        return token[token.index("(") + 1 : token.rindex(")")]
    escapes = {"n": b"\n", "t": b"\t", "r": b"\r"}

    def unescape(match):
        code = match[1].decode()
        if code[0] in "uU":
            return chr(int(code[1:], 16)).encode()
        return bytes([int(code[1:], 16)]) if code[0] == "x" else escapes.get(code, match[1])

    return re.sub(rb"\\(x\w\w|u\w{4}|U\w{8}|.)", unescape, token[1:-1].encode()).decode(errors="replace")


class _Program:
    def __init__(self, source):
        self.tokens = [match[0] for match in _TOKEN.finditer(source) if not match[0].startswith(("//", "/*"))]
        self.at = 0
        self.names = {"true": True, "false": False}
        self.cases = []

    def take(self, *expected):
        if expected and self.tokens[self.at] not in expected:
            return None
        self.at += 1
        return self.tokens[self.at - 1]

    def items(self, closer):
        values = []
        while not self.take(closer):
            values.append(self.expression())
            self.take(",")
        return values

    def expression(self):
        value = self.term()
        while operator := self.take("+", "==", "?"):
            if operator == "?":
                then, _, otherwise = self.expression(), self.take(":"), self.expression()
                return then if value else otherwise
            value = value + self.term() if operator == "+" else value == self.term()
        return value

    def term(self):
        token = self.take()
        if token == "{":
            return self.items("}")
        if token.endswith('"'):
            return _string(token) + (self.term() if self.tokens[self.at].endswith('"') else "")
        value = _FUNCTIONS[token](*self.items(")")) if self.take("(") else self.names.get(token, token)
        while self.take("."):
            method, _, arguments = self.take(), self.take("("), self.items(")")
            if method == "test":
                value = Case(value.template, value.specials, *arguments)
                self.cases.append(value)
            elif method == "specials":
                value.specials = arguments[0]
            elif method != "dump":
                value.settings[method] = arguments[0] if arguments else True
        return value

    def run_function(self, name):
        resume, self.at = self.at, self.tokens.index("{", self.tokens.index(name))
        self.statement()
        self.at = resume

    def statement(self):
        start = self.at
        if self.take("{"):
            while not self.take("}"):
                self.statement()
        elif self.take("for"):
            self.at = self.tokens.index(":", start) + 1
            name, values, _, body = self.tokens[self.at - 2], self.expression(), self.take(")"), self.at
            for self.names[name] in values:
                self.at = body
                self.statement()
        elif self.take("test_lfm2_parser"):
            self.take("(")
            self.names["template_path"] = self.items(")")[0]
            self.run_function("test_lfm2_parser")
        elif self.tokens[start] in ("tst", "tst2"):
            self.expression()
        else:
            self.declaration()

    def declaration(self):
        """Keeps the value, where it is one that a case could use. Anything else is skipped."""
        start = self.at
        while self.tokens[self.at] not in ("=", "{", "(", ";"):
            self.at += 1
        head = self.tokens[start : self.at]
        if head[:1] == ["common_chat_msg"] and self.tokens[self.at] == ";":
            self.names[head[-1]] = {}
        elif len(head) > 1 and (self.take("=") or self.tokens[self.at] == "{"):
            with suppress(KeyError, AttributeError, TypeError):
                (self.names[head[0]] if "." in head else self.names)[head[-1]] = self.expression()
        self.at, depth = start, 0
        while (token := self.take()) != ";" or depth:
            depth += (token == "{") - (token == "}")
            if token == "}" and not depth and self.tokens[self.at] not in (";", ")", ","):
                return


@cache
def cases():
    source = (material.llama_cpp_source() / "tests" / "test-chat.cpp").read_text(encoding="utf-8")
    program = _Program(source)
    constants = re.findall(r"^(?:static|const) (?:common_chat_\w+|const char \*) \w+ *[={]", source, re.MULTILINE)
    for words in map(str.split, constants):
        name = next(word for word in reversed(words) if word not in "={").rstrip("{")
        program.at = program.tokens.index(name) - 1
        program.declaration()
    program.run_function("test_template_output_peg_parsers")
    return program.cases
