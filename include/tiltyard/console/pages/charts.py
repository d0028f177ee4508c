"""The geometry of the charts. templates/charts.html draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 12, 40
_STEPS = 5
_LETTER, _LINE = 8, 16  # the room that text takes on a phone, where it is largest
_POINT = 5  # the radius


@dataclass(frozen=True)
class Axis:
    ticks: list[tuple[float, str]]
    start: float  # in pixels
    end: float

    def __call__(self, value: float) -> float:
        low, high = self.ticks[0][0], self.ticks[-1][0]
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)


@dataclass(frozen=True)
class Box:
    x: float  # of its centre
    y: float
    width: float
    height: float

    def overlaps(self, other: "Box") -> bool:
        across, down = abs(self.x - other.x), abs(self.y - other.y)
        return 2 * across < self.width + other.width and 2 * down < self.height + other.height


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    anchor: str


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    width: int
    height: int

    def path(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))

    def labels(self, xs: Iterable[float], ys: Iterable[float], texts: Iterable[object]) -> list[Label]:
        """For the first points, as far as the texts go. One is left out where it would cover a point or a label."""
        points = [Box(self.x(x), self.y(y), 2 * _POINT, 2 * _POINT) for x, y in zip(xs, ys, strict=True)]
        taken, placed = list(points), []
        for point, text in zip(points, map(str, texts), strict=False):
            width = _LETTER * len(text)
            for down, (side, anchor) in product((0, -_LINE, _LINE), ((1, "start"), (-1, "end"))):
                x, y = point.x + side * (_POINT + 2), point.y + down
                box = Box(x + side * width / 2, y, width, _LINE)
                is_inside = self.x.start <= box.x - width / 2 <= self.width - width and 0 < y < self.y.start + 1
                if is_inside and not any(map(box.overlaps, taken)):
                    taken.append(box)
                    placed.append(Label(text, x, y + 4, anchor))
                    break
        return placed


@dataclass(frozen=True)
class LatencyPoint:
    row: int  # in the table beside the plot
    name: str
    latency: float
    rating: float
    interval: tuple[float, ...] = ()


def chart(xs: Sequence[float], ys: Sequence[float], width: int = 480, height: int = 220, dated: bool = False) -> Chart:
    """Axes that hold these values. With `dated`, x is in seconds since the epoch."""
    x = Axis(_dates(xs) if dated else _round_numbers(xs), _LEFT, width - _RIGHT)
    return Chart(x, Axis(_round_numbers(ys), height - _BOTTOM, _TOP), width, height)


def in_thousands(count: int) -> str:
    """In four characters at most, which is the room above a bar."""
    for unit, scale in (("M", 10**6), ("k", 10**3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.{int(count < 9.95 * scale)}f}{unit}"
    return str(count)


def _round_numbers(values: Sequence[float]) -> list[tuple[float, str]]:
    low, high = min(values), max(values)
    rough = (high - low or abs(high) or 1) / _STEPS
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [(number * step, f"{number * step:g}") for number in range(first, last + 1)]


def _dates(values: Sequence[float]) -> list[tuple[float, str]]:
    start, span = min(values), max(max(values) - min(values), 180)
    form = "%b %d" if span >= 3 * 86_400 else "%a %H:%M"
    moments = [start + span * third / 3 for third in range(4)]
    return [(moment, datetime.fromtimestamp(moment, UTC).strftime(form)) for moment in moments]
