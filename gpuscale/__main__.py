"""Scale and classify the Wine data, and show what this machine can run."""

import argparse
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_wine
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import gpuscale as gs

from ._arrays import cuda_setup
from ._arrays.core import Array
from ._arrays.transfer import to_host
from ._kernels.cpu import precompile
from ._kernels.dispatch import has_triton
from ._scalers.names import SCALERS, fresh_scaler, scaler_label

_CUDA_EXTRA = "install gpuscale's cuda12 or cuda13 extra"
# For each backend: its module, how to get that, and how to make one of its arrays.
_BACKENDS: dict[str, tuple[str, str, Callable[[Any, Array], Array]]] = {
    "numpy": ("numpy", "pip install numpy", lambda numpy, x: x),
    "torch": ("torch", "pip install torch", lambda torch, x: torch.asarray(x)),
    "jax": ("jax", "pip install jax", lambda jax, x: jax.numpy.asarray(x)),
    "cupy": ("cupy", _CUDA_EXTRA, lambda cupy, x: cupy.asarray(x)),
    "torch-cuda": ("torch", "pip install torch", lambda torch, x: torch.asarray(x, device="cuda")),
}


def _converter(backend: str) -> Callable[[Array], Array]:
    """Raises RuntimeError, with the remedy, if the backend cannot be used."""
    module, remedy, convert = _BACKENDS[backend]
    if find_spec(module) is None:
        raise RuntimeError(f"not installed: {remedy}")
    try:
        library = import_module(module)
        convert(library, np.zeros(1))
    except Exception as error:  # each library reports a missing GPU with a type of its own
        raise RuntimeError(f"installed, but cannot run here ({cuda_setup.first_line(error)})") from error
    if module == "cupy" and (missing := cuda_setup.missing_library(*cuda_setup.LIBRARIES)):
        raise RuntimeError(f"installed, but {missing}: {remedy}")
    return lambda x: convert(library, x)


def _show_machine() -> None:
    print("Backends")
    status = {}
    for backend in _BACKENDS:
        try:
            _converter(backend)
            status[backend] = "ready"
        except RuntimeError as error:
            status[backend] = str(error)
        print(f"  {backend:<11} {status[backend]}")
    ready = status["cupy"] == "ready" and has_triton()
    cuda = "ready (Triton through CuPy)" if ready else f"missing: on Linux with an NVIDIA GPU, {_CUDA_EXTRA}"
    print(f"Kernels\n  {'portable':<11} ready\n  {'cpu':<11} ready (Numba)\n  {'cuda':<11} {cuda}")


def _classify(wine: Any, convert: Callable[[Array], Array]) -> None:
    X_train, X_test, y_train, y_test = train_test_split(wine.data, wine.target, test_size=0.3, random_state=1)
    print(f"\nWine: {len(X_train)} rows to train on, {len(X_test)} to test. Scalers see only the first.")
    print(f"\n1-NN, correct of {len(X_test)}\n  {'':<11}{'euclidean':>12}{'manhattan':>12}")
    predicted = {}
    for name in (None, *SCALERS):
        line = f"  {scaler_label(name):<11}"
        for metric in ("euclidean", "manhattan"):
            model = make_pipeline(fresh_scaler(name), gs.KNeighborsClassifier(1, metric=metric))
            predicted[name, metric] = to_host(model.fit(convert(X_train), y_train).predict(convert(X_test)))
            right = (predicted[name, metric] == y_test).sum()
            line += f"{f'{right} ({right / len(y_test):.0%})':>12}"
        print(line)
    for name in (None, "standard"):
        report = classification_report(y_test, predicted[name, "euclidean"], target_names=wine.target_names)
        print(f"\nEach class, euclidean, {scaler_label(name)}\n{report}", end="")
    search = gs.KNeighborsClassifierCV(scalers=[None, *SCALERS]).fit(convert(X_train), y_train)
    print("\nThe best cross-validated accuracy of each scaler, on the training rows")
    results = search.cv_results_
    for name in (None, *SCALERS):
        rows = [row for row, chosen in enumerate(results["params"]) if chosen["scaler"] == name]
        best = max(rows, key=results["mean_test_score"].__getitem__)
        settings = "k={n_neighbors}, {metric}, {weights}".format(**results["params"][best])
        print(f"  {scaler_label(name):<11}{results['mean_test_score'][best]:>7.1%}  {settings}")
    shares = gs.describe(convert(wine.data))["distance_share"]
    dominant = wine.feature_names[shares.argmax()]
    print(f"\nUnscaled, {dominant} makes up {shares.max():.1%} of the squared distance.")


def _draw(wine: Any, path: Path) -> None:
    from . import plot

    pair = wine.feature_names.index("proline"), wine.feature_names.index("hue")
    axes = plot.decision_regions(wine.data, wine.target_names[wine.target], pair)
    for panel in axes:
        panel.set(xlabel="proline", ylabel="hue")
    axes[0].figure.savefig(path, dpi=100)
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpuscale", description=__doc__)
    parser.add_argument("--backend", choices=_BACKENDS, default="numpy", help="the array library to run on")
    parser.add_argument(
        "--kernels", choices=("auto", "portable", "tuned"), default="auto", help="the setting of that name"
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the decision regions, scaled and unscaled"
    )
    parser.add_argument(
        "--compile",
        nargs="*",
        choices=precompile.DTYPES,
        metavar="DTYPE",
        help=f"only fill the cache of CPU kernels, for these dtypes or {', '.join(precompile.USUAL_DTYPES)}",
    )
    arguments = parser.parse_args()
    if arguments.compile is not None:
        try:
            return precompile.fill_cache(arguments.compile)
        except RuntimeError as error:
            parser.exit(1, f"{error}\n")
    try:
        convert = _converter(arguments.backend)
    except RuntimeError as error:
        parser.error(f"{arguments.backend} is {error}")
    if arguments.plot and find_spec("matplotlib") is None:
        parser.error("--plot needs Matplotlib: install gpuscale's plot extra")
    gs.set_config(kernels=arguments.kernels)
    print(f"gpuscale {gs.__version__} on {arguments.backend}\n")
    _show_machine()
    wine = load_wine()
    _classify(wine, convert)
    if arguments.plot:
        try:
            _draw(wine, arguments.plot)
        except (OSError, ValueError) as error:
            parser.error(f"cannot write {arguments.plot}: {error}")


if __name__ == "__main__":
    main()
