"""The output directory and style of the analyses' figures and tables."""

from pathlib import Path

import matplotlib.pyplot as plt

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "docs" / "figures"

plt.switch_backend("agg")
plt.style.use("tableau-colorblind10")
plt.rcParams.update(
    {
        "figure.figsize": (5.4, 3.6),
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": "medium",
        "legend.frameon": False,
    }
)


def save_figure(figure, name):
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(OUTPUT_DIRECTORY / f"{name}.png", dpi=110, metadata={"Software": None})
    print(f"Wrote docs/figures/{name}.png")


def save_table(table, name, caption, *, digits=3):
    """Write a DataFrame's columns as a Markdown table under a caption, and print it."""
    cells = table.map(lambda cell: f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell))
    rows = [table.columns, ["---"] * table.shape[1], *cells.to_numpy()]
    text = "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in rows), ""])
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (OUTPUT_DIRECTORY / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
