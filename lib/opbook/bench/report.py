"""A run's results as JSON, and as one chart."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from opbook.bench.measure import Result

Results = Mapping[str, Sequence[Result]]


def write_json(path: Path, machine: Mapping[str, object], results: Results) -> None:
    def plain(result: Result) -> dict[str, object]:
        fields = asdict(result) | {
            name: getattr(result, name) for name in ("is_met", "floor", "clears_the_floor")
        }
        return {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in fields.items()
        }

    suites = {suite: list(map(plain, found)) for suite, found in results.items()}
    text = json.dumps({"machine": machine, "suites": suites}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def write_chart(path: Path, title: str, results: Results) -> bool:
    """Draw each timed case against its limit. Return False if there was none to draw."""
    from matplotlib.ticker import LogLocator

    from opbook.viz.picture import BLUE, GREEN, VERMILION, new_figure

    rows = [
        (f"{suite}: {r.what}", r)
        for suite, found in results.items()
        for r in found
        if "limit" in r.times
    ]
    if not rows:
        return False
    figure = new_figure(9.5, 1.3 + 0.2 * len(rows), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="time, as a multiple of the case's limit (less is better)"
    )
    styles = {"opbook": (BLUE, "o"), "PyTorch": (VERMILION, "s"), "torch.compile": (GREEN, "^")}
    points: dict[str, list[tuple[float, int]]] = {}
    for row, (_, result) in enumerate(rows):
        limit = result.times.get("add", result.times["limit"])  # an addition is no peer
        for name in result.times.keys() - {"limit", "add"}:
            who = {"ours": "opbook", "compiled": "torch.compile"}.get(name, "PyTorch")
            points.setdefault(who, []).append((result.times[name] / limit, row))
    for who in filter(points.__contains__, styles):
        across, down = zip(*points[who], strict=True)
        axes.scatter(
            across,
            down,
            22,
            styles[who][0],
            marker=styles[who][1],
            label=who,
            zorder=3 + (who == "opbook"),
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [what for what, _ in rows], size=8)
    axes.set_ylim(len(rows) - 0.3, -0.7)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(color="#e8e8e8")
    figure.suptitle(title, size=10)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100, facecolor="white")
    return True
