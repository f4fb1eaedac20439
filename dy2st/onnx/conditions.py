"""Keep ONNX Runtime from learning the condition of an `If` while it loads a model.

Its constant folding inlines such an `If`, and crashes the process where one is inside another and
holds control flow of its own. A file is loaded with its user's options, so the model itself must
leave nothing to inline. Conditions that the builder knows never get here. Those that are left are
computed from weights, from shapes, or by nodes that `folding` does not cover.
"""

from __future__ import annotations

from ..graph.lower.decompose import Value
from .builder import Builder, Scope
from .idioms import hidden_zero


def hide_conditions(graph: Builder) -> None:
    _hide(graph, graph.scope, set(graph.scope.inputs).difference(graph.weights))


def _hide(graph: Builder, scope: Scope, varying: set[Value]) -> None:
    nodes, scope.nodes = scope.nodes, []
    for node in nodes:
        if node.op == "If" and node.inputs[0] not in varying:
            graph.location = node.location
            with graph.subgraph() as disguise:
                node.inputs[0] = graph.Or(node.inputs[0], hidden_zero(graph).to("bool"))
            scope.nodes += disguise.nodes
        scope.nodes.append(node)
        bodies = [body for body in node.attrs.values() if isinstance(body, Scope)]
        for body in bodies:
            varying.update(body.inputs)
            _hide(graph, body, varying)
        # The runtime may infer a dimension that is unknown here.
        if bodies or (node.op not in ("Shape", "Size") and not varying.isdisjoint(node.inputs)):
            varying.update(node.outputs)
