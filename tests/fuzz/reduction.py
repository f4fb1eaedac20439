"""Shrink a failing program by edits to its syntax tree.

Each try costs a whole conversion, so the edits that drop the most come first.
"""

import ast
import copy
import math


def reduce(source, still_fails, tries=math.inf):
    """The smallest variant of `source` found for which `still_fails` holds."""
    tree, tried, position, progress = ast.parse(source), set(), 0, False
    while len(tried) < tries:
        if position >= len(nodes(tree)):
            if not progress:
                break
            position, progress = 0, False
        for variant in variants(tree, position):
            text = ast.unparse(variant) + "\n"
            if text not in tried:
                tried.add(text)
                if still_fails(text):
                    tree, progress = variant, True
                    break
        else:
            position += 1
    return ast.unparse(without_unused_operands(tree, still_fails)) + "\n"


def without_dead_assignments(tree):
    """The tree without the assignments to names that nothing reads."""
    while True:
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        unread = {name.id for name in names}
        unread -= {name.id for name in names if isinstance(name.ctx, ast.Load)}
        dead = [
            node
            for node in nodes(tree)
            if isinstance(node, ast.Assign) and ast.unparse(node.targets) in unread
        ]
        if not dead:
            return tree
        for node in dead:
            tree = Replace(node, []).visit(tree)


def without_unused_operands(tree, still_fails):
    """A chain of tensor ops without the arguments that it no longer reads."""
    variant = copy.deepcopy(tree)
    match variant.body:
        case [*_, ast.Assign([ast.Name("OPERANDS")], operands), ast.FunctionDef() as main]:
            read = {"n", *(node.id for node in ast.walk(main) if isinstance(node, ast.Name))}
            main.args.args = [arg for arg in main.args.args if arg.arg in read]
            kept = [at for at, key in enumerate(operands.keys) if key.value in read]
            operands.keys = [operands.keys[at] for at in kept]
            operands.values = [operands.values[at] for at in kept]
            if still_fails(ast.unparse(variant) + "\n"):
                return variant
    return tree


def nodes(tree):
    """Results first and then statements, last to first, since dropping one saves the most."""
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    found = [node for function in functions for node in ast.walk(function)]
    statements = [node for node in found if isinstance(node, ast.stmt)]
    results = [node.value for node in statements if isinstance(node, ast.Return) and node.value]
    expressions = [node for node in found if isinstance(node, ast.expr)]
    return results + statements[::-1] + expressions


def variants(tree, position):
    for choice in range(len(replacements(nodes(tree)[position]))):
        variant = copy.deepcopy(tree)
        node = nodes(variant)[position]
        variant = Replace(node, replacements(node)[choice]).visit(variant)
        variant = ast.fix_missing_locations(variant)
        yield without_dead_assignments(copy.deepcopy(variant))
        yield variant


def replacements(node):
    match node:
        case (
            ast.AugAssign(target=ast.Name(id=name))
            | ast.If(test=ast.Compare(left=ast.Name(id=name)))
        ) if name.startswith("fuel"):
            return []  # It is what ends a loop.
        case ast.If() | ast.For() | ast.While():
            return [[], node.body, node.orelse]
        case ast.Try() | ast.With():
            return [[], node.body]
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if name[1:].isdigit():
            # A link of a chain can be skipped. Its first letter says what kind of value it holds.
            names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
            links = [one for one in names if one.id[0] == name[0] and one is not value]
            return [[], *(ast.Assign(node.targets, link) for link in links[:2])]
        case ast.stmt():
            return [[]]
        case ast.Dict(keys=[_, _, *_] as keys, values=values):
            return [ast.Dict([key], [value]) for key, value in zip(keys, values, strict=True)]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.BoolOp():
            return node.values
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.UnaryOp():
            return [node.operand]
        case ast.Call(func=ast.Name(id="helper") | ast.Attribute(attr="tanh" | "sin")):
            return node.args[:1]
        case ast.Tuple(elts=[_, _, *_] as items, ctx=ast.Load()):
            return [ast.Tuple(items[:k] + items[k + 1 :], ast.Load()) for k in range(len(items))]
    return []


class Replace(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        if node is self.old:
            return self.new
        self.generic_visit(node)
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]
        return node
