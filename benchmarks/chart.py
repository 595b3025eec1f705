"""The README's chart."""

HEADLINES = {
    "scalers: Standard fit_transform, 1,000,000 x 64 C": "StandardScaler.fit_transform, 1M x 64",
    "scalers: MinMax fit_transform, 1,000,000 x 64 C": "MinMaxScaler.fit_transform, 1M x 64",
    "scalers: Robust fit, 1,000,000 x 64 C": "RobustScaler.fit, 1M x 64",
    "scalers: Normalizer transform, 1,000,000 x 64 C": "Normalizer.transform, 1M x 64",
    "neighbors: random 1,000,000 x 3, 1,000,000 queries, euclidean, k=10": "k-NN, 1M x 3",
    "neighbors: random 100,000 x 128, 2,000 queries, euclidean, k=10": "k-NN, 100k x 128",
    "neighbors: random 30,000 x 1000, 2,000 queries, euclidean, k=10": "k-NN, 30k x 1,000",
    "neighbors: Fashion-MNIST, 2,000 queries, euclidean, k=1": "k-NN, Fashion-MNIST",
    "neighbors: random 50,000 x 200, 1,000 queries, manhattan, k=10": "k-NN, Manhattan, 50k x 200",
    "neighbors: random 100,000 x 128, 1 query, euclidean, k=10, fitted": "k-NN, one query, 100k x 128",
}


def draw(rows, path):
    """`rows` are the (ratio, cells) of a run. Only the headline rows are drawn."""
    from matplotlib.figure import Figure

    found = {cells[0]: (ratio, cells[2].split()[0]) for ratio, cells in rows}
    shown = {label: found[name] for name, label in HEADLINES.items() if name in found}
    figure = Figure((8.5, 4.2), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(
        list(shown),
        [ratio for ratio, _ in shown.values()],
        color=[f"C{int('k-NN' in each)}" for each in shown],
    )
    ax.bar_label(bars, [f" {ratio:.1f}x {peer}" for ratio, peer in shown.values()])
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    # Room for the longest bar's label, which the layout does not count.
    ax.set_xlim(0, 1.3 * max((ratio for ratio, _ in shown.values()), default=1))
    ax.set_xlabel("times as fast as the fastest peer, on the CPU")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
