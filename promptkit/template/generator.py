"""Turning a template into Python code that calls the sandbox's operations, and pays for its work as it goes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError, Undefined, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.tests import test_iterable

from promptkit.guard import Traced
from promptkit.template import budget, printing, sandbox, sealing
from promptkit.template.loops import add_breaks, count_in_variables, counted, direct_call

FILE_NAME = "<chat template>"

_OPERATIONS_PER_STEP = 16
_OPERATIONS = (nodes.Compare, nodes.Filter, nodes.Test, nodes.Call, nodes.Getitem, nodes.List, nodes.Dict)

RUNTIME = {
    "add": sandbox.add,
    "tilde": sandbox.tilde,
    "multiply": sandbox.multiply,
    "power": sandbox.power,
    "modulo": sandbox.modulo,
    "Namespace": sandbox.Namespace,
    "Traced": Traced,
    "ABSENT": Undefined(),
    "Mapping": Mapping,
    "is_iterable": test_iterable,
    "contains": sealing.contains,
    "text_of": printing.text_of,
    "spend": budget.spend,
    "scan": budget.scan,
    "keep": budget.keep,
    "metered": budget.metered,
    "weigh": budget.weigh,
    "counted": counted,
}
"""The names that the code uses, beside Jinja's own."""

_INLINE_TESTS = {
    "defined": "(not isinstance({}, Undefined))",
    "undefined": "isinstance({}, Undefined)",
    "string": "isinstance({}, str)",
    "none": "(({}) is None)",
    "mapping": "(type(value := {}) is not Traced and isinstance(value, Mapping))",
    "iterable": "(type(value := {}) is Traced or is_iterable(value))",
}


def metered_tree(source: str, environment: sandbox.Sandbox) -> nodes.Template:
    """The parsed template, in which each turn of a loop and each call of a macro spends a step."""
    tree = environment.parse(source)
    if other_file := tree.find((nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)):  # type: ignore[arg-type]
        raise TemplateSyntaxError("a chat template cannot load other files", other_file.lineno)
    add_breaks(tree)
    for block in list(tree.find_all((nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block))):
        step = direct_call("spend", nodes.Const(1, lineno=block.lineno))
        block.body.insert(0, nodes.ExprStmt(step, lineno=block.lineno))  # type: ignore[attr-defined]
        if isinstance(block, nodes.For):
            block.iter = direct_call("scan", block.iter)  # type: ignore[arg-type]
            if block.test is not None:
                block.test = nodes.Or(step, block.test, lineno=block.lineno)
    for call in list(tree.find_all((nodes.Call, nodes.Filter, nodes.Test))):
        if call.dyn_args is not None:  # type: ignore[attr-defined]
            call.dyn_args = direct_call("metered", call.dyn_args)  # type: ignore[attr-defined]
    return tree


def variable_names(tree: nodes.Template) -> frozenset[str]:
    return frozenset(name.name for name in tree.find_all(nodes.Name))


def may_mutate(tree: nodes.Template) -> bool:
    """Whether the template may change a list or a dict."""
    return any(node.attr in sandbox.MUTATORS for node in tree.find_all(nodes.Getattr))


def _calling(function: str) -> Callable[["MeteredGenerator", nodes.BinExpr, Frame], None]:
    return lambda self, node, frame: self.write_call(function, [node.left, node.right], frame)


class MeteredGenerator(CodeGenerator):
    """Where a value is nearly always of one type, the code sees to that type itself, since a call would cost more."""

    operations = 0

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        if not may_mutate(node):
            count_in_variables(node)
        self._namespaces = {reference.name for reference in node.find_all(nodes.NSRef)}
        self._stand_ins = dict(_tested_values(node))
        super().visit_Template(node, frame)

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        """Every so many operations count as a step, so that code without loops has a budget too."""
        is_operation = isinstance(node, _OPERATIONS) and not _takes_no_time(node)
        self.operations += is_operation
        if not is_operation or self.operations % _OPERATIONS_PER_STEP:
            return super().visit(node, *args, **kwargs)
        self.write("(spend() or ")
        super().visit(node, *args, **kwargs)
        return self.write(")")

    def _write_around(self, code: str, node: nodes.Expr, frame: Frame, **parts: str) -> None:
        """Writes `code` with `node` in place of its `{}`, and each of `parts` in place of its name."""
        before, after = code.split("{}")
        self.write(before.format_map(parts))
        self.visit(node, frame)
        self.write(after.format_map(parts))

    def write_call(self, function: str, arguments: list[nodes.Expr], frame: Frame, first: str = "") -> None:
        self.write(f"{function}({first}")
        for argument in arguments:
            self._write_around("{}, ", argument, frame)
        self.write(")")

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        for child in node.nodes:
            operands = _operands(child)
            before, self.operations = self.operations, self.operations + len(operands)
            if steps := self.operations // _OPERATIONS_PER_STEP - before // _OPERATIONS_PER_STEP:
                self.writeline(f"spend({steps})", child)
            if len(operands) > 1:
                self._write_printed_sum(operands, frame)
                continue
            self.start_write(frame, child)
            code = "{}" if _is_text(child) else "value if type(value := {}) is Traced else text_of(value)"
            self._write_around(code, child, frame)
            self.end_write(frame)

    def _write_printed_sum(self, operands: list[nodes.Expr], frame: Frame) -> None:
        """All that is printed is joined in the end, so the strings of a chain of `+` need not be yet."""
        self.writeline("terms = ", operands[0])
        self.write_call("", operands, frame)
        are_texts = [f"type(terms[{at}]) is Traced" for at, operand in enumerate(operands) if not _is_text(operand)]
        pieces = f"terms if {' and '.join(are_texts) or True} else (text_of(add(*terms)),)"
        self.writeline(f"yield from {pieces}" if frame.buffer is None else f"{frame.buffer}.extend({pieces})")

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write_call("tilde", node.nodes, frame)

    def visit_Add(self, node: nodes.BinExpr, frame: Frame) -> None:
        if isinstance(node.right, nodes.Const) and node.right.value == 1 and type(node.right.value) is int:
            self._write_around("(value + 1 if type(value := {}) is int else add(value, 1))", node.left, frame)
        else:
            self.write_call("add", _operands(node), frame)

    visit_Mul = _calling("multiply")
    visit_Pow = _calling("power")
    visit_Mod = _calling("modulo")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name = node.node.name if isinstance(node.node, nodes.Name) else None
        if node.attr in sandbox.MUTATORS:
            self._write_around("environment.mutator({}, {key})", node.node, frame, key=repr(node.attr))
        elif name in self._namespaces:
            code = "(owner.values[{key}] if type(owner := {}) is Namespace and {key} in owner.values else {other})"
            other = f"environment.getattr(owner, {node.attr!r})"
            self._write_around(code, node.node, frame, key=repr(node.attr), other=other)
        else:
            self._write_lookup("getattr", node, node.attr, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            # A key is not text that the template writes, and a plain one is quicker to look up.
            self._write_lookup("getitem", node, node.arg.value, frame)
            return
        self.write("keep(" if isinstance(node.arg, nodes.Slice) else "(")
        super().visit_Getitem(node, frame)
        self.write(")")

    def _write_lookup(self, method: str, node: nodes.Getattr | nodes.Getitem, key: str, frame: Frame) -> None:
        """Most of what a template does is to read a dict's keys."""
        if key in sandbox.DICT_ATTRIBUTES:
            code = "environment.{method}({}, {key})"
        elif id(node) in self._stand_ins:
            code = "(owner.get({key}, {stand_in}) if type(owner := {}) is dict else environment.{method}(owner, {key}))"
        else:
            code = (
                "(owner[{key}] if type(owner := {}) is dict and {key} in owner else environment.{method}(owner, {key}))"
            )
        stand_in = self._stand_ins.get(id(node), "")
        self._write_around(code, node.node, frame, key=repr(key), method=method, stand_in=stand_in)

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        if _is_inline(node):
            self._write_around(_INLINE_TESTS[node.name], node.node, frame)
        elif node.name == "in" and isinstance(key := node.node, nodes.Const) and len(node.args) == 1:
            code = "({key} in value if type(value := {}) is dict else "
            self._write_around(code, node.args[0], frame, key=repr(key.value))
            self._write_around("contains({}, value))", key, frame)
        else:
            super().visit_Test(node, frame)

    def visit_Name(self, node: nodes.Name, frame: Frame) -> None:
        if stand_in := self._stand_ins.get(id(node)):
            self.write(f"({stand_in} if (value := {frame.symbols.ref(node.name)}) is missing else value)")
        else:
            super().visit_Name(node, frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        operands = [node.expr, *(operand.expr for operand in node.ops)]
        if len(operands) > 2 or not any(map(_is_constant, operands)):
            for operand in node.ops:
                operand.expr = direct_call("weigh", operand.expr)
        super().visit_Compare(node, frame)

    def visit_Tuple(self, node: nodes.Tuple, frame: Frame) -> None:
        """Hashing a tuple walks all of it."""
        self.write("weigh(" if node.ctx == "load" else "(")
        super().visit_Tuple(node, frame)
        self.write(")")

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        called, is_plain = node.node, _is_positional(node) and not forward_caller
        if called == nodes.EnvironmentAttribute("weigh"):
            self._write_around("(value if type(value := {}) is int else weigh(value))", node.args[0], frame)
        elif isinstance(called, nodes.EnvironmentAttribute):
            self.write_call(called.name, node.args, frame)
        elif isinstance(called, nodes.Getattr) and is_plain and called.attr not in sandbox.MUTATORS:
            self.write_call("environment.call_method", [called.node, *node.args], frame, f"context, {called.attr!r}, ")
        else:  # Jinja would also pass the variables of loops and blocks, for which nothing here has a use
            self._write_around("environment.call(context, {}", called, frame)
            self.signature(node, frame, {"caller": "caller"} if forward_caller else None)
            self.write(")")

    def visit_EvalContextModifier(self, node: nodes.EvalContextModifier, frame: Frame) -> None:
        if any(not isinstance(option.value, nodes.Const) or option.value.value for option in node.options):
            self.fail("autoescape is not supported", node.lineno)


def _tested_values(tree: nodes.Template) -> Iterator[tuple[int, str]]:
    """The id of each node whose value is only tested, with what may stand in for it where it is undefined."""
    conditions: list[nodes.Node] = []
    for node in tree.find_all(nodes.Node):
        if isinstance(node, nodes.If | nodes.CondExpr | nodes.Not):
            conditions.append(node.node if isinstance(node, nodes.Not) else node.test)
        elif isinstance(node, nodes.Test) and _is_inline(node):
            yield id(node.node), "ABSENT"
    for condition in conditions:  # which grows meanwhile
        if isinstance(condition, nodes.And | nodes.Or):
            conditions += [condition.left, condition.right]
        yield id(condition), "None"


def _takes_no_time(node: nodes.Node) -> bool:
    """Whether the operation neither goes through a value nor makes one, however large its operands are."""
    if isinstance(node, nodes.Compare):
        return all(each.op in ("eq", "ne") and isinstance(each.expr, nodes.Const) for each in node.ops)
    if isinstance(node, nodes.Getitem):
        return isinstance(node.arg, nodes.Const)
    return isinstance(node, nodes.Test) and _is_inline(node)


def _is_positional(node: nodes.Call | nodes.Test) -> bool:
    return not (node.kwargs or node.dyn_args or node.dyn_kwargs)


def _is_inline(node: nodes.Test) -> bool:
    return node.name in _INLINE_TESTS and not node.args and _is_positional(node)


def _operands(node: nodes.Expr) -> list[nodes.Expr]:
    """Those of a chain of `+`."""
    operands = [node]
    while isinstance(first := operands[0], nodes.Add):
        operands[:1] = [first.left, first.right]
    return operands


def _is_constant(node: nodes.Expr) -> bool:
    return all(map(_is_constant, node.items)) if isinstance(node, nodes.List) else isinstance(node, nodes.Const)


def _is_text(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.TemplateData | nodes.Concat) or (
        isinstance(node, nodes.Const) and isinstance(node.value, str)
    )
