"""Tables and a chart from the recorded rounds."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
from cases import Case
from engines import BASELINE, OURS, PEERS
from openvino_peer import CANDIDATES, Trial
from record import Record, Rounds, engine_label
from shapes import SHAPES

from serving import CLIENTS


@dataclass(frozen=True)
class Row:
    model: str
    work: str
    speeds: dict[str, float]
    divergences: dict[str, float]
    """At the settings that were timed."""
    ratios: list[float]
    """Each round's, over the peer whose median is highest."""
    over_baseline: list[float]
    share: str


def title(case: Case) -> str:
    return f"{SHAPES[case.model].title if case.model in SHAPES else case.model} {case.quantization}"


def summarise(case: Case, phase: str, record: Record) -> Row:
    rounds, key = record.rounds[case.name], f"{phase}_tokens_per_s"

    def ratios_over(other: str) -> list[float]:
        return [each[OURS][key] / each[other][key] for each in rounds if other in each]

    latest = {name: figures for each in rounds for name, figures in each.items()}
    speeds = {name: median(each[name][key] for each in rounds if name in each) for name in latest}
    labels = {name: engine_label(name, latest[name].get("settings", "")) for name in latest}
    known = record.divergences.get(case.weights, {})
    peer = max(rounds[-1].keys() & PEERS, key=speeds.__getitem__, default="")
    share, limit = max(
        (median(each[OURS][f"{phase}_{limit}_share"] for each in rounds), limit)
        for limit in ("bandwidth", "arithmetic")
    )
    return Row(
        title(case),
        case.describe(phase),
        speeds,
        {name: known[label] for name, label in labels.items() if label in known},
        ratios_over(peer),
        ratios_over(BASELINE),
        f"{share:.0%} {limit}",
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    """Leaves out the columns that are empty, and so all of a table without rows."""
    columns = [
        (name, "---", *cells) for name, *cells in zip(header, *rows, strict=True) if any(cells)
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def with_range(ratios: list[float]) -> str:
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"**{median(ratios):.2f}x**{spread}" if ratios else ""


def engine_table(rows: list[Row]) -> str:
    def speed(row: Row, name: str) -> str:
        divergence = f" (KL {row.divergences[name]:.4f})" if name in row.divergences else ""
        return f"{row.speeds[name]:.1f}{divergence}" if name in row.speeds else ""

    names = [*PEERS, BASELINE, OURS]
    cells = [
        [
            row.model,
            row.work,
            *(speed(row, name) for name in names),
            with_range(row.ratios),
            with_range(row.over_baseline),
            row.share,
        ]
        for row in rows
    ]
    header = ["Model", "Work", *names, "Ratio", "Over the baseline", "Share of limit"]
    return table(header, cells)


def divergence_table(divergences: dict[str, dict[str, float]]) -> str:
    cells = [
        [weights, label, f"{mean:.5f}"]
        for weights, means in divergences.items()
        for label, mean in means.items()
    ]
    return table(["Weights", "Engine", "KL divergence from fp32"], cells)


def trial_table(trial: Trial) -> str:
    cells = [
        [name, *(f"{speeds[settings]:.1f}" for settings in CANDIDATES)]
        for name, speeds in trial.items()
    ]
    return table(["OpenVINO's trial, tokens/s", *CANDIDATES], cells)


def serving_table(results: Rounds) -> str:
    def figures(runs: list[dict[str, Any]]) -> str:
        first, gap = (
            median(run[key]["p50"] for run in runs) for key in ("first_token_ms", "inter_token_ms")
        )
        speed = median(run["output_tokens_per_s"] for run in runs)
        return f"{speed:.1f} ({first:.0f} ms, {gap:.0f} ms)"

    cells = []
    for clients in CLIENTS:
        if rounds := results.get(f"serving-{clients}"):
            ours = [(each["ours"]["output_tokens_per_s"], each) for each in rounds]
            cells.append(
                [
                    str(clients),
                    *(figures([each[side] for each in rounds]) for side in ("peer", "ours")),
                    with_range(
                        [speed / each["peer"]["output_tokens_per_s"] for speed, each in ours]
                    ),
                    with_range([speed / each["engine_tokens_per_s"] for speed, each in ours]),
                ]
            )
    return table(["Clients", "llama-server", OURS, "Ratio", "Against the engine alone"], cells)


def draw_chart(rows: list[Row], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tokenmill", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.27 * len(rows)), layout="constrained")
    bars = axes.barh(
        [f"{row.model}: {row.work}" for row in rows],
        [median(row.ratios) for row in rows],
        color="#2a6f97",
    )
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="#d1495b")
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.set_xlabel("tokenmill's tokens/s over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def write_report(cases: list[Case], record: Record) -> str:
    rows = [
        summarise(case, phase, record)
        for case in cases
        if case.name in record.rounds
        for phase in case.phases
    ]
    tables = [
        engine_table(rows),
        serving_table(record.rounds),
        divergence_table(record.divergences),
        trial_table(record.trial),
    ]
    text = "\n".join(filter(None, tables))
    (record.folder / "tables.md").write_text(text)
    if compared := [row for row in rows if row.ratios]:
        draw_chart(compared, record.folder / "performance.svg")
    return text
