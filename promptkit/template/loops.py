"""Making a template's loops cheaper, with no change in what they write."""

from collections.abc import Callable, Iterator, Sized
from itertools import count
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from promptkit.template.budget import metered

_WITHOUT_EFFECT = (nodes.Name, nodes.Const, nodes.Getattr, nodes.Not, nodes.And, nodes.Or, nodes.Compare, nodes.Operand)
_PASSED, _LEFT = "0passed", "0left"  # no template can spell a name that starts with a digit
_COUNTERS: dict[str, Callable[[], nodes.Expr]] = {
    "index0": lambda: nodes.Name(_PASSED, "load"),
    "index": lambda: nodes.Add(nodes.Name(_PASSED, "load"), nodes.Const(1)),
    "first": lambda: nodes.Not(nodes.Name(_PASSED, "load")),
    "last": lambda: nodes.Not(nodes.Name(_LEFT, "load")),
}


def direct_call(function: str, argument: nodes.Expr) -> nodes.Expr:
    """A direct call to a function of the generator's `RUNTIME`. No template can spell this node."""
    return nodes.Call(nodes.EnvironmentAttribute(function), [argument], [], None, None, lineno=argument.lineno)


def add_breaks(tree: nodes.Template) -> None:
    """Ends the loops that have nothing left to do.

    Jinja has no `break` of its own, so templates search like this, at a cost that grows with the square of the chat:

        {% for j in range(loop.index0 - 1, -1, -1) %}{% if not search.found %} ... {% endif %}{% endfor %}

    A turn that does nothing changes nothing, so if its test does not look at the loop, all later turns do nothing too.
    """
    for loop in list(tree.find_all(nodes.For)):
        if loop.test or loop.else_ or loop.recursive or len(loop.body) != 1:
            continue
        branch = loop.body[0]
        if not isinstance(branch, nodes.If) or not _is_invariant(branch.test, loop):
            continue
        if not branch.body:
            branch.body = [nodes.Break(lineno=branch.lineno)]
        elif not branch.elif_ and not branch.else_:
            branch.else_ = [nodes.Break(lineno=branch.lineno)]


def _is_invariant(test: nodes.Node, loop: nodes.For) -> bool:
    varying = {"loop", *(node.name for node in _walk(loop.target) if isinstance(node, nodes.Name))}
    is_range = isinstance(loop.iter, nodes.Call) and loop.iter.node == nodes.Name("range", "load")
    return is_range and all(
        isinstance(node, _WITHOUT_EFFECT) and not (isinstance(node, nodes.Name) and node.name in varying)
        for node in _walk(test)
    )


def _walk(node: nodes.Node) -> list[nodes.Node]:
    return [node, *node.find_all(nodes.Node)]


def count_in_variables(tree: nodes.Template) -> None:
    """Gives two numbers in place of `loop` to each loop that asks it only for its position. No list may change."""
    for loop in list(tree.find_all(nodes.For)):
        inner = [node for child in loop.body for node in _in_this_loop(child)]
        mentions = sum(isinstance(node, nodes.Name) and node.name == "loop" for node in inner)
        is_plain = not (loop.test or loop.recursive or loop.find(nodes.Block))
        if is_plain and 0 < mentions == sum(map(_is_counter, inner)):
            loop.body = list(map(_Counting(set(map(id, inner))).visit, loop.body))
            loop.target = nodes.Tuple([nodes.Name(_PASSED, "store"), nodes.Name(_LEFT, "store"), loop.target], "store")
            loop.iter = direct_call("counted", loop.iter)  # type: ignore[arg-type]


def counted(items: Any) -> Iterator[tuple[int, int, Any]]:
    """Each item, with how many come before it and after it."""
    if type(items) is not list and not isinstance(items, Sized):
        items = list(metered(items))
    return zip(count(), count(len(items) - 1, -1), items)


def _in_this_loop(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    for child in node.iter_child_nodes(exclude=("body",) if isinstance(node, nodes.For) else None):
        yield from _in_this_loop(child)


def _is_counter(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Getattr) and node.attr in _COUNTERS and node.node == nodes.Name("loop", "load")


class _Counting(NodeTransformer):
    def __init__(self, within: set[int]) -> None:
        self._within = within

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        if id(node) in self._within and _is_counter(node):
            return _COUNTERS[node.attr]().set_lineno(node.lineno)
        return self.generic_visit(node)
