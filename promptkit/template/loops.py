"""Ending the loops that have nothing left to do.

Jinja has no `break` of its own, so templates search like this, at a cost that grows with the square of the chat:

    {% for j in range(loop.index0 - 1, -1, -1) %}{% if not search.found %} ... {% endif %}{% endfor %}

A turn that does nothing changes nothing, so if its test does not look at the loop, all later turns do nothing too.
"""

from jinja2 import nodes

_WITHOUT_EFFECT = (nodes.Name, nodes.Const, nodes.Getattr, nodes.Not, nodes.And, nodes.Or, nodes.Compare, nodes.Operand)


def add_breaks(tree: nodes.Template) -> None:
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
