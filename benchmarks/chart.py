"""Draw speed-ups over eager as SVG: one row a workload, one mark a contender, on a log scale."""

import math

WIDTH, LEFT, RIGHT, TOP, ROW = 780, 160, 730, 72, 26

# Each contender has a shape as well as a colour, and those that are not dy2st stay grey.
MARKS = {
    "paddle-ast": '<path d="M-4-4h8v8h-8z" fill="none" stroke="#6b7280" stroke-width="1.5"/>',
    "paddle-sot": '<path d="M0-5l5 9h-10z" fill="none" stroke="#6b7280" stroke-width="1.5"/>',
    "paddle-inference": '<path d="M-4-4l8 8m0-8l-8 8" stroke="#374151" stroke-width="1.5"/>',
    "jax": '<circle r="4.5" fill="none" stroke="#374151" stroke-width="1.5"/>',
    "dy2st": '<circle r="5.5" fill="#1d4ed8"/>',
    "dy2st-ort": '<path d="M0-7l7 7-7 7-7-7z" fill="#d9480f"/>',
    "dy2st-native": '<path d="M-6-7l13 7-13 7z" fill="#15803d"/>',
}


def draw(suites):
    """`suites` maps suite, workload and contender to seconds a call."""
    rows = []
    for suite, workloads in suites.items():
        rows.append((suite, None))
        for name, seconds in workloads.items():
            rows.append((name, {c: seconds["eager"] / seconds[c] for c in MARKS if c in seconds}))
    powers = [math.log2(ratio) for _, ratios in rows for ratio in (ratios or {}).values()]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    bottom = TOP + ROW * len(rows)

    def x_of(ratio):
        return round(LEFT + (math.log2(ratio) - low) / (high - low) * (RIGHT - LEFT), 1)

    parts = [_text(16, 24, "Times faster than eager (right is better)", 'font-weight="bold"')]
    x = 22
    for contender in MARKS:
        if any(contender in (ratios or {}) for _, ratios in rows):
            parts += [_mark(contender, x, 48), _text(x + 12, 52, contender)]
            x += 40 + 7 * len(contender)
    stride = math.ceil((high - low) / 12)  # so that the labels do not touch
    for power in range(-(-low // stride) * stride, high + 1, stride):
        x, colour = x_of(2**power), "#e5e7eb" if power else "#111827"
        label = f"1/{2**-power}" if power < 0 else f"{2**power}x" if power else "eager"
        parts.append(f'<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x, bottom + 18, label, 'text-anchor="middle"'))
    for index, (name, ratios) in enumerate(rows):
        y = TOP + ROW * index + ROW // 2
        if ratios is None:
            parts.append(_text(16, y + 4, name, 'font-weight="bold"'))
            continue
        parts.append(_text(28, y + 4, name))
        parts.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#e5e7eb" stroke-dasharray="2 3"/>')
        parts += [_mark(contender, x_of(ratio), y) for contender, ratio in ratios.items()]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}" '
            'font-family="sans-serif" font-size="13" fill="#111827">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x, y, text, attributes=""):
    return f'<text x="{x}" y="{y}" {attributes}>{text}</text>'


def _mark(contender, x, y):
    return f'<g transform="translate({x} {y})">{MARKS[contender]}</g>'
