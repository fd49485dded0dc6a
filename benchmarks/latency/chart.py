"""p99 against batch work, as SVG: a panel per scenario. Low and to the right is good."""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from benchmarks.latency.results import Result
from benchmarks.latency.settings import Family, Setting
from benchmarks.latency.verdicts import GUARDED_P99_RATIO

_COLUMNS, _PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_HEIGHT = 3, 290, 240, 56
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 274, 30, 196
_MAX_PERCENT = 110
_INK, _GRID, _BAND = "#24292f", "#e4e7eb", "#d7f0e6"
# A colour and an outline around the origin, so that the chart also reads in grey.
_MARKS: dict[Family, tuple[str, str, str]] = {
    "colocation": ("koordlet", "#009e73", "M0-7 7 0 0 7-7 0Z"),
    "target": ("with a latency target", "#d55e00", "M0-5 5 0 0 5-5 0Z"),
    "quota": ("static quota, by threshold", "#0072b2", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0Z"),
    "cpuset": ("static cpuset", "#56b4e9", "M0-5 5 4-5 4Z"),
    "peer": ("Go koordlet", "#cc79a7", "M0 5 5-4-5-4Z"),
    "idle": ("cpu.idle", "#e69f00", "M-5-2h3v-3h4v3h3v4h-3v3h-4v-3h-3Z"),
    "no-agent": ("no agent", "#57606a", "M-4-4h8v8h-8Z"),
}


def draw(results: Sequence[Result]) -> str:
    shown = [result for result in results if result.scenario.batch and result.names(*_MARKS)]
    width = _COLUMNS * _PANEL_WIDTH
    height = _LEGEND_HEIGHT + math.ceil(len(shown) / _COLUMNS) * _PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        f'font-family="sans-serif" font-size="11" fill="{_INK}">',
        "<title>Service p99 against batch work</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *_legend([family for family in _MARKS if any(result.names(family) for result in shown)]),
    ]
    for index, result in enumerate(shown):
        row, column = divmod(index, _COLUMNS)
        parts.append(f'<g transform="translate({column * _PANEL_WIDTH} {_LEGEND_HEIGHT + row * _PANEL_HEIGHT})">')
        parts += [*_Panel(result).parts(), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


class _Panel:
    def __init__(self, result: Result) -> None:
        self._result = result
        names = result.names()
        self._base = "no-agent" if "no-agent" in names else max(names, key=self._units)
        highest_ms = max(result.interval(name, "p99_ms").median for name in names) * 1.15
        self._step_ms = _round_up(highest_ms / 5)
        self._steps = math.ceil(highest_ms / self._step_ms)

    def parts(self) -> Iterator[str]:
        result = self._result
        yield _text(_LEFT, 18, f"{result.scenario.name} ({result.scenario.kind})", 'font-size="13" font-weight="bold"')
        yield from self._axes()
        if result.names("alone"):
            alone_ms = result.interval("alone", "p99_ms").median
            top, bottom = self._y(alone_ms * GUARDED_P99_RATIO), self._y(alone_ms)
            yield f'<path d="M{_LEFT} {top}H{_RIGHT}V{bottom}H{_LEFT}Z" fill="{_BAND}"/>'
            yield f'<path d="M{_LEFT} {bottom}H{_RIGHT}" stroke="{_INK}" stroke-dasharray="4 3"/>'
        for family in reversed(_MARKS):  # ours on top
            for setting in result.settings:
                if setting.name in result.names(family):
                    yield from self._point(setting)

    def _axes(self) -> Iterator[str]:
        for step in range(self._steps + 1):
            y = self._y(step * self._step_ms)
            yield f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{_GRID}"/>'
            yield _text(_LEFT - 6, y + 4, f"{step * self._step_ms:g}", 'text-anchor="end"')
        for percent in range(0, 101, 25):
            yield f'<path d="M{_x(percent)} {_TOP}V{_BOTTOM}" stroke="{_GRID}"/>'
            yield _text(_x(percent), _BOTTOM + 15, str(percent), 'text-anchor="middle"')
        yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 30, f"batch work, % of {self._base}", 'text-anchor="middle"')
        yield _text(-(_TOP + _BOTTOM) / 2, 15, "p99, ms", 'text-anchor="middle" transform="rotate(-90)"')

    def _point(self, setting: Setting) -> Iterator[str]:
        p99 = self._result.interval(setting.name, "p99_ms")
        x, y = _x(100 * self._units(setting.name) / (self._units(self._base) or 1)), self._y(p99.median)
        yield f'<path d="M{x} {self._y(p99.low)}V{self._y(p99.high)}" stroke="{_MARKS[setting.family][1]}"/>'
        yield _mark(x, y, setting.family)
        if label := setting.name.removeprefix(setting.family).lstrip("-"):
            yield _text(x + 6, y - 5, label, f'font-size="9" fill="{_MARKS[setting.family][1]}"')

    def _units(self, name: str) -> float:
        return self._result.interval(name, "batch_units_per_s").median

    def _y(self, ms: float) -> float:
        """A range that is too long for the panel ends at its edge."""
        return round(_BOTTOM - (_BOTTOM - _TOP) * min(ms / (self._step_ms * self._steps), 1), 1)


def _legend(families: Sequence[Family]) -> Iterator[str]:
    x = _LEFT + 6
    for family in families:
        yield _mark(x, 18, family) + _text(x + 11, 22, _MARKS[family][0])
        x += 40 + 6 * len(_MARKS[family][0])
    band = f"Dashed: the service alone, with {GUARDED_P99_RATIO - 1:.0%} more shaded."
    yield _text(_LEFT, 43, f"Low and to the right is good. {band} Marks are medians; bars are their 90% intervals.")


def _x(percent: float) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * min(percent / _MAX_PERCENT, 1), 1)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


def _mark(x: float, y: float, family: Family) -> str:
    _, colour, outline = _MARKS[family]
    return f'<path transform="translate({x} {y})" d="{outline}" fill="{colour}" stroke="white" stroke-width="0.7"/>'


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(text)}</text>'
