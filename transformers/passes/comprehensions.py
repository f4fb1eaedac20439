"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast

import gast

from ..analyses.accesses import Use, accesses, named, written
from ..nodes import COMPREHENSIONS, Node, conjunction, constant, located, tuple_of
from .base import Pass

_COLLECTORS = {gast.ListComp: "list_of", gast.SetComp: "set_of", gast.DictComp: "dict_of"}


class LowerComprehensions(Pass):
    """Hand each `for` clause to an operator, so that it can run over a tensor.

    >>> from ..pipeline import show
    >>> show(LowerComprehensions, "[k * v for k, v in pairs if v]")
    d2s.list_of(d2s.each(pairs, lambda k, v: k * v, where=lambda k, v: v, target='k, v'))
    """

    triggers = COMPREHENSIONS

    def visit_GeneratorExp(self, node: Node) -> Node:
        is_dict = isinstance(node, gast.DictComp)
        element = located(tuple_of([node.key, node.value]), node) if is_dict else node.elt
        if not (self.can_defer(node) and _binds_like_parameters(node.generators, element)):
            return self.keep_in_python(node)
        element = self.visit(element)
        for clause in reversed(node.generators):
            element = self.each(self.descend(clause), element, clause is not node.generators[-1])
        collector = _COLLECTORS.get(type(node))
        return self.unit.call(collector, node, element) if collector else element

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp

    def keep_in_python(self, node: Node) -> Node:
        for clause in self.descend(node).generators:
            if not clause.is_async:
                clause.iter = self.unit.call("iterate", clause.iter, clause.iter)
        return node

    def each(self, clause: Node, element: Node, flatten: bool) -> Node:
        leaves = _leaves(clause.target)
        for index, leaf in enumerate(leaves):
            if any(leaf.id == later.id for later in leaves[index + 1 :]):  # as in `for _, _, x in`
                leaf.id = self.unit.fresh("unused", leaf)
        names = [leaf.id for leaf in leaves]
        where = target = None
        if clause.ifs:
            self.unit.kinds.add(gast.BoolOp)
            where = self.unit.thunk(conjunction(clause.ifs), names)
            self.unit.predicates.add(where)
        if not isinstance(clause.target, gast.Name):
            text = ast.unparse(gast.gast_to_ast(clause.target))
            target = constant(
                text[1:-1] if isinstance(clause.target, gast.Tuple) and names else text
            )
        return self.unit.call(
            "each",
            clause.target,
            clause.iter,
            self.unit.thunk(element, names),
            where=where,
            target=target,
            flatten=constant(True) if flatten else None,
        )


def _leaves(target: Node) -> list[Node]:
    if isinstance(target, gast.Starred):
        return _leaves(target.value)
    if isinstance(target, (gast.Tuple, gast.List)):
        return [leaf for element in target.elts for leaf in _leaves(element)]
    return [target]


def _binds_like_parameters(clauses: list[Node], element: Node) -> bool:
    """True if no code can tell a target shared by all iterations from one made anew in each."""
    if not all(isinstance(leaf, gast.Name) for c in clauses for leaf in _leaves(c.target)):
        return False
    inside: list[Node] = []
    for clause in clauses:
        inside += [] if clause is clauses[0] else [clause.iter]
        if written([clause.target]) & named(accesses(inside), Use.READ):
            return False
        inside += clause.ifs
    targets = written(clause.target for clause in clauses)
    return not targets & named(accesses([*inside, element]), Use.CAPTURE)
