"""The geometry of the charts. templates/charts.html draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 12, 40
_STEPS = 5


@dataclass(frozen=True)
class Axis:
    ticks: list[tuple[float, str]]
    start: float  # in pixels
    end: float

    def __call__(self, value: float) -> float:
        low, high = self.ticks[0][0], self.ticks[-1][0]
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    width: int
    height: int

    def path(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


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
