"""The picture in the manual."""

import matplotlib
from matplotlib.figure import Figure

COLOURS = {"stock": "#b0b0b0", "floor": "#e69f00", "schedsvc": "#0072b2"}
PANELS = {
    "Decisions per second, in a burst (more is better)": lambda run: run.burst.per_second,
    "Median ms, one in flight (less is better)": lambda run: run.serial.p50_ms,
}


def plot(fleets, path):
    figure = Figure(figsize=(10, 1.2 + 0.8 * len(fleets)), layout="constrained")
    for axes, (title, read) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
        for slot, (name, colour) in enumerate(COLOURS.items()):
            values = [read(runs[name]) for runs in fleets.values()]
            places = [row + (slot - 1) * 0.27 for row in range(len(fleets))]
            bars = axes.barh(places, values, 0.25, color=colour, label=name)
            axes.bar_label(
                bars, [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in values], padding=3, fontsize=8
            )
        axes.set(xscale="log", yticks=range(len(fleets)), yticklabels=list(fleets))
        axes.set_title(title, fontsize=10)
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "schedsvc"}):
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
