"""Draws the README's chart."""

from pathlib import Path

from report import show_size

SIZE_TICKS = [1 << bits for bits in (3, 8, 13, 18, 23, 28)]
RATIO_TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20]


def draw(path: Path, sizes: list[int], curves: dict[str, tuple[list[float], list[float]]]) -> None:
    """Each curve has the ratios of the rates, and of the round trips."""
    import matplotlib
    from matplotlib.figure import Figure
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rdmad"})
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = "Rate: above the line is faster", "Round trip: below the line is faster"
    for column, axes in enumerate(figure.subplots(1, 2)):
        for name, ratios in curves.items():
            axes.loglog(sizes, ratios[column], marker=".", label=name)
        axes.set_xticks(SIZE_TICKS, map(show_size, SIZE_TICKS))
        axes.set_yticks(RATIO_TICKS, [f"{ratio:g}x" for ratio in RATIO_TICKS])
        axes.minorticks_off()
        axes.axhline(1, color="black", linewidth=1)
        axes.grid(alpha=0.3)
        axes.set(title=titles[column], xlabel="message size", ylabel="rdmad ÷ UCX")
    figure.axes[0].legend()
    figure.suptitle("Two programs on rdmad's soft device, beside two on UCX (no RDMA hardware)")
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
