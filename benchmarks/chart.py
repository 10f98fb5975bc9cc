"""The chart of the peer comparisons, drawn from the published tables so that the two agree."""

from pathlib import Path

from matplotlib.ticker import FuncFormatter

from benchmarks.comparison import PRODUCT
from benchmarks.output import Row, format_rate, parse_rate
from boundedbayes.plotting.style import PALETTE, create_axes

MARKERS = {PRODUCT: "o", "Numba": "s", "NumPy": "D", "Mesa": "^"}


def draw_chart(rows: list[Row], path: Path) -> None:
    ax = create_axes(size=(8.5, 1.3 + 0.33 * len(rows)))
    for color, (implementation, marker) in zip(PALETTE, MARKERS.items(), strict=False):
        points = [
            (parse_rate(row[implementation]), y)
            for y, row in enumerate(rows)
            if row.get(implementation)
        ]
        style = (
            {"markersize": 9} if implementation == PRODUCT else {"fillstyle": "none", "mew": 1.5}
        )
        if points:
            ax.plot(*zip(*points, strict=True), marker, color=color, label=implementation, **style)
    ax.set_yticks(range(len(rows)), [row["Workload"].replace("`", "") for row in rows])
    ax.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
    ax.set_xlabel("Agent-trials per second on one core (particles: moves per second)")
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_rate(value)))
    ax.grid(color="0.9")
    ax.figure.legend(loc="outside upper right", ncols=len(MARKERS), frameon=False, fontsize=9)
    ax.figure.savefig(path, dpi=110, metadata={"Software": None})
