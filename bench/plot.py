"""A small SVG of values by message size, with both axes logarithmic."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 400, 260
LEFT, RIGHT, TOP, BOTTOM = 48, 372, 36, 228
LINES = ['stroke="#0b62c4"', 'stroke="#c45a0b" stroke-dasharray="5 3"']


@dataclass(frozen=True)
class Panel:
    title: str
    series: dict[str, list[float]]


def bytes_text(size: int) -> str:
    power = min(size.bit_length() - 1, 20) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def _place(value: float, low: float, high: float, start: int, end: int) -> int:
    return round(start + (end - start) * math.log(value / low) / math.log(high / low))


def _text(x: int, y: int, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'


def _panel(sizes: Sequence[int], panel: Panel) -> Iterator[str]:
    powers = [math.log10(value) for values in panel.series.values() for value in values]
    decades = [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
    xs = [_place(size, sizes[0], sizes[-1], LEFT, RIGHT) for size in sizes]

    def y_of(value: float) -> int:
        return _place(value, decades[0], decades[-1], BOTTOM, TOP)

    yield f'<text x="{LEFT}" y="20" font-weight="bold">{panel.title}</text>'
    for decade in decades:
        yield f'<path d="M{LEFT} {y_of(decade)}H{RIGHT}" stroke="#ddd"/>'
        yield _text(LEFT - 6, y_of(decade) + 4, "end", f"{decade:g}")
    for x, size in zip(xs, sizes, strict=True):
        yield _text(x, BOTTOM + 18, "middle", bytes_text(size))
    for row, (name, values) in enumerate(panel.series.items()):
        points = " ".join(f"{x} {y_of(value)}" for x, value in zip(xs, values, strict=True))
        key = TOP + 14 + 16 * row
        style = f'fill="none" stroke-width="2" {LINES[row]}'
        yield f'<path d="M{points}M{LEFT + 8} {key}h22" {style}/>'
        yield _text(LEFT + 36, key + 4, "start", name)


def draw(sizes: Sequence[int], panels: Sequence[Panel]) -> str:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(panels)}" height="{HEIGHT}"'
        ' font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for column, panel in enumerate(panels):
        lines += [f'<g transform="translate({WIDTH * column})">', *_panel(sizes, panel), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
