"""Where Paddle puts the windows of a convolution or a pooling, as padding that ONNX can state.

ONNX's own `ceil_mode` drops a last window that Paddle keeps, so it is never used: more padding at
the far end gives the same windows.
"""

from __future__ import annotations

from ..graph.lower.decompose import Value
from ..graph.lower.decompose.arrays import Integers, shape_of, vector
from ..graph.lower.decompose.builder import Attrs
from ..graph.lower.decompose.windows import pads_of


class Windows:
    """The windows over a channels-first image. Each `Value` has an entry for each spatial axis."""

    def __init__(self, image: Value, taps: Integers, attrs: Attrs) -> None:
        graph, rank = image.graph, image.rank - 2
        self.image, self.lengths = image, shape_of(image, 2)
        self.strides: list[int] = list(attrs["strides"])
        self._is_same = attrs["padding_algorithm"] == "SAME"
        # Paddle ignores the dilation there.
        self.dilations = [1] * rank if self._is_same else attrs.get("dilations", [1] * rank)
        self.spans = (vector(graph, taps) - 1) * self.dilations + 1
        self._slack = [(n - 1) * attrs.get("ceil_mode", False) for n in self.strides]
        if self._is_same:
            last = (self.lengths - 1) / self.strides * self.strides  # where a last window starts
            left = self.lengths - last if max(self.strides) > 1 else 1
            both = graph.Max(self.spans - left, 0)
            self.before, self.after = both / 2, both - both / 2
        else:
            pads = pads_of(attrs["paddings"], rank, attrs["padding_algorithm"])
            self.before, self.after = vector(graph, pads[:rank]), vector(graph, pads[rank:])

    @property
    def counts(self) -> Value:
        """Paddle divides towards zero, so a first window may overhang by less than a stride."""
        spare = self.lengths + self.before + self.after - self.spans + self._slack
        return spare / self.strides + 1

    @property
    def pads(self) -> Value:
        """All the leading pads, then trailing ones that hold the last windows."""
        if self.lengths.constant is None:
            return vector(self.image.graph, [self.before, self.after + self._slack])
        return self._exact_pads()

    def attribute(self) -> Attrs | None:
        """The padding as an attribute of a node, unless only a run can tell it."""
        if (pads := self.pads.constant) is not None:
            return {"pads": pads.tolist()}
        # With a stride above the span, ONNX's formula goes negative, and shifts the windows.
        spans = self.spans.constant
        is_dense = spans is not None and (spans >= self.strides).all()
        return {"auto_pad": "SAME_UPPER"} if self._is_same and is_dense else None

    def padded(self, x: Value, fill: float) -> Value:
        """`x`, whose last axes are those of the image, with the padding written out."""
        axes = range(x.rank - len(self.strides), x.rank)
        return x.graph.Pad(x, self._exact_pads(), fill, axes, rank=x.rank)

    def _exact_pads(self) -> Value:
        graph = self.image.graph
        reach = (self.counts - 1) * self.strides + self.spans - self.before - self.lengths
        return vector(graph, [self.before, graph.Max(self.after, reach)])
