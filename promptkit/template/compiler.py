"""Compiling a template so that its own text, and the numbers that it counts itself, are trusted."""

from typing import Any, NamedTuple

from jinja2 import Template, nodes
from jinja2.compiler import Frame

from promptkit.guard.traced import grant
from promptkit.template.generator import FILE_NAME, RUNTIME, MeteredGenerator, may_mutate, metered_tree, variable_names
from promptkit.template.loops import direct_call
from promptkit.template.sandbox import Sandbox

_LOOP_COUNTERS = ("index", "index0", "revindex", "revindex0", "length")


class Compiled(NamedTuple):
    template: Template
    constants: list[str]
    """The texts that it writes or tests for."""
    names: frozenset[str]
    """The variables that it mentions."""
    mutates: bool
    """Whether it may change a list or a dict."""


def compile_template(source: str, environment: Sandbox) -> Compiled:
    tree = metered_tree(source, environment)
    _trust_own_numbers(tree)
    generator = _Generator(environment, None, FILE_NAME, optimized=False)  # folded constants would lose their trust
    generator.constants = {}
    generator.visit(tree)
    code = compile(generator.stream.getvalue(), FILE_NAME, "exec")  # type: ignore[attr-defined]
    template = Template.from_code(environment, code, environment.globals)
    constants = {name: grant(text) for text, name in generator.constants.items()}
    template.root_render_func.__globals__.update(RUNTIME | constants, own_number=_own_number)
    return Compiled(template, list(generator.constants), variable_names(tree), may_mutate(tree))


class _Generator(MeteredGenerator):
    """Writes a name in place of each text of the template. The name is bound to that text, trusted."""

    constants: dict[str, str]

    def _write_constant(self, text: str) -> None:
        self.write(self.constants.setdefault(text, f"constant_{len(self.constants)}"))

    def visit_Const(self, node: nodes.Const, frame: Frame) -> None:
        if isinstance(node.value, str):
            self._write_constant(node.value)
        else:
            super().visit_Const(node, frame)

    def visit_TemplateData(self, node: nodes.TemplateData, frame: Frame) -> None:
        self._write_constant(node.data)


def _trust_own_numbers(tree: nodes.Template) -> None:
    """Finds the places where a value becomes text."""
    for node in list(tree.find_all(nodes.Node)):
        if isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = list(map(_as_printed, node.nodes))
        elif isinstance(node, nodes.Filter) and node.name == "string" and node.node is not None:
            node.node = _as_printed(node.node)


def _as_printed(node: nodes.Expr) -> nodes.Expr:
    is_counter = (
        isinstance(node, nodes.Getattr) and node.attr in _LOOP_COUNTERS and node.node == nodes.Name("loop", "load")
    )
    is_literal = isinstance(node, nodes.Const) and isinstance(node.value, int)
    return direct_call("own_number", node) if is_counter or is_literal else node


def _own_number(value: Any) -> Any:
    """A number that the template evidently chose itself, as in `'<|image_' ~ loop.index ~ '|>'`."""
    return grant(str(value)) if type(value) is int else value
