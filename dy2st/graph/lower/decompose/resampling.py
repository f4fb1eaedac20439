"""Which pixels an interpolation reads, by the very arithmetic with which Paddle picks them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from .arrays import along, arange, expand, flatten, take, vector
from .builder import Attrs, Value

OPS = tuple(
    f"pd_op.{method}_interp" for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
)
# The operands that may give the new size: as one tensor, as one for each axis, or as factors.
Wanted: TypeAlias = tuple[Value | None, list[Value] | None, Value | None]


class Tap(NamedTuple):
    """Along one axis: a pixel that each new one reads, and its share if it reads several."""

    pixels: Value
    weight: Value | None

    def weighed(self, x: Value, axis: int) -> Value:
        return x * along(self.weight, axis, x.rank) if self.weight else x


class Resampling:
    """What the operands and attributes of an op say of an image of the lengths `old`."""

    def __init__(self, old: Value, wanted: Wanted, attrs: Attrs) -> None:
        out_size, size_tensor, scale_tensor = wanted
        graph, self.rank, scale = old.graph, old.shape[0] or 0, attrs["scale"]
        self.old, self.method = old, attrs["interp_method"]
        self.corners = _corners(self.method, attrs)
        given, self.scales = size_tensor or out_size, None
        if not given and (scale_tensor or (scale and min(scale) > 0)):
            factors = flatten(scale_tensor or graph.constant(scale)).to("float32")
            self.scales = expand(factors, [self.rank])
            self.new = (old.to("float32") * self.scales).to("int64")
        else:
            self.new = vector(graph, given or [attrs[f"out_{one}"] for one in "dhw"[-self.rank :]])

    def resize(self, x: Value, axis: int, number: int) -> Value:
        """Resize an axis of `x` by gathering. `number` counts it among those of the image."""
        terms = [tap.weighed(take(x, tap.pixels, axis), axis) for tap in self.taps(number, x.dtype)]
        return sum(terms[1:], terms[0])

    def taps(self, number: int, dtype: str) -> list[Tap]:
        graph, last = self.old.graph, take(self.old, number) - 1
        real = "float64" if dtype == "float64" else "float32"
        target, ratio = arange(take(self.new, number)).to(real), self._ratio(number, real)
        if self.method == "nearest":
            source = target * ratio + (0.5 if self.corners == "align_corners" else 0)
            return [Tap(graph.Min(source.to("int64"), last), None)]
        is_centred = self.corners.endswith("half_pixel")
        source = (target + 0.5) * ratio - 0.5 if is_centred else target * ratio
        floor = graph.Floor(source)
        t = (source - floor).to(dtype)
        weights = {0: 1 - t, 1: t}
        if self.method == "bicubic":
            near = {tap: (1.25 * d - 2.25) * d * d + 1 for tap, d in ((0, t), (1, 1 - t))}
            far = {tap: ((3.75 - 0.75 * d) * d - 6) * d + 3 for tap, d in ((-1, t + 1), (2, 2 - t))}
            weights = near | far
        return [Tap(graph.Clip(floor.to("int64") + n, 0, last), one) for n, one in weights.items()]

    def _ratio(self, number: int, dtype: str) -> Value:
        graph, old, new = self.old.graph, take(self.old, number), take(self.new, number)
        if self.corners == "align_corners":
            return (old - 1).to(dtype) / graph.Max(new - 1, 1).to(dtype)
        ratio = (
            1 / take(self.scales, number).to(dtype)
            if self.scales
            else old.to(dtype) / new.to(dtype)
        )
        ratio = ratio if self.corners == "half_pixel" else graph.Where(new > 1, ratio, 0)
        if self.scales is None:
            return ratio
        # Paddle copies an image whose size stays, whatever the factors.
        stays = graph.Equal(graph.ReduceMax(graph.Abs(self.new - self.old), [0], keepdims=0), 0)
        return graph.Where(stays, 1, ratio)


def _corners(method: str, attrs: Attrs) -> str:
    """How a new pixel's place is found, by ONNX's name. The last two differ for a length of 1."""
    if attrs["align_corners"]:
        return "align_corners"
    if method == "nearest" or (attrs["align_mode"] == 1 and method != "bicubic"):
        return "asymmetric"
    return "pytorch_half_pixel" if method.startswith("bi") else "half_pixel"
