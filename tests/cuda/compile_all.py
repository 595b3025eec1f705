"""Compiles the kernels as the host code launches them, and prints one JSON line for each. Needs no GPU.

python -m tests.cuda.compile_all               every configuration, for every architecture
python -m tests.cuda.compile_all 90 --quick    one of each kernel, for sm_90
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from itertools import product
from unittest.mock import patch

import numpy as np
import triton

from gpuscale._kernels.contracts import Affine, Eligible, Terms
from gpuscale._kernels.cuda import (
    affine,
    answers,
    distances,
    launcher,
    norms,
    powers,
    quantiles,
    ranking,
    running,
    segments,
    selection,
    selfcheck,
    statistics,
    voting,
)
from gpuscale._kernels.cuda.bounds import GROUP_SIZES
from gpuscale._kernels.cuda.compiler import build, resources, type_name
from gpuscale._kernels.cuda.difference import DifferenceBounder
from gpuscale._kernels.cuda.product import ProductBounder
from gpuscale._kernels.cuda.rows import Rows
from gpuscale._kernels.curves import example
from gpuscale._kernels.metrics import Metric, Minkowski
from gpuscale._kernels.portable.running import Rule, Running
from gpuscale._kernels.segments import Segments, Wanted
from tests.backends import is_emulated
from tests.cuda import emulator

SHARED_LIMITS = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}
TENSOR_CORES = {80: "mma.sync", 86: "mma.sync", 90: "wgmma.mma_async", 100: "tcgen05.mma"}
DTYPES = ["bool", "uint8", "int16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"]
METRICS = [
    *map(Metric.named, ["euclidean", "sqeuclidean", "cosine", "correlation", "inner_product", "manhattan"]),
    *map(Metric.named, ["chebyshev", "hamming", "haversine"]),
    *(Minkowski(p) for p in (2.0, 3.0, 1.5)),
]
_REGISTER_FILE = 65536
_TRIGONOMETRY_STACK = 48  # bytes of the arrays in which libdevice reduces a huge angle, which are no spill


class CompilingDevice(launcher.Device):
    """Claims to be of any architecture, and compiles each kernel in place of running it."""

    def __init__(self, architecture):
        super().__init__(0)
        self.architecture, self.reports = architecture, {}

    def run(self, variant, programs, values):
        if variant not in self.reports:
            self.reports[variant] = inspect(variant, self.architecture)
            print(json.dumps(self.reports[variant]), flush=True)


def ones(shape, dtype="float64"):
    import cupy

    return cupy.asarray(np.ones(shape, dtype))


def occupancy(registers, warps, shared, architecture):
    """Programs that fit one multiprocessor. Registers come in eights, and CUDA takes 1 KiB for each."""
    by_registers = _REGISTER_FILE // (launcher.blocks(registers, 8) * 8 * 32 * warps)
    return min(by_registers, (SHARED_LIMITS[architecture] + 1024) // (shared + 1024))


def longest_loop(compiled):
    """The names of the machine instructions in the kernel's longest loop."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        code = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)
    loops = re.findall(r"^(\.L_x_\d+):(?=(.*)BRA[^\n]*\(\1\))", code, re.DOTALL | re.MULTILINE)
    return [*re.findall(r"\*/\s+(?:@\S+ )?([A-Z]\w*)", max((body for _, body in loops), key=len)), "BRA"]


def inspect(variant, architecture):
    """`build` has checked the parameters and the shared memory."""
    compiled = build(variant, architecture, SHARED_LIMITS[architecture])
    ptx, constants = compiled.asm["ptx"], dict(variant.constants)
    registers, stack = map(resources(compiled).get, ("REG", "STACK"))
    metric, pointers = constants.get("METRIC"), [type_name(kind) for kind in variant.kinds]
    transcendental = variant.name.startswith("_power_") or constants.get("NORMAL")
    exact = not (variant.fused or transcendental) and metric not in ("minkowski", "haversine")
    multiplies = variant.name == "_product_bounds"
    queries = constants.get("QUERIES", 0)
    instruction = TENSOR_CORES[architecture if queries >= 64 else 80]
    programs = occupancy(registers, variant.warps, compiled.metadata.shared, architecture)
    faults = {
        "leaves the tensor cores short of queries": multiplies
        and architecture == 90
        and 64 < queries < 256 // programs,
        "waits for every load": multiplies
        and architecture == 90
        and not re.search(r"cp.async.wait_group\s+[1-9]", ptx),
        "spills": stack > (_TRIGONOMETRY_STACK if metric == "haversine" else 0),
        "uses TF32": "tf32" in ptx,
        "contracts a product and a sum": exact and "fma.rn.f64" in ptx,
        "approximates float64": exact and re.search(r"\.(approx|full)(\.ftz)?\.f64", ptx),
        "flushes float32 on conversion": re.search(r"cvt\S*\.ftz", ptx),
        "rounds to float16 twice": variant.name == "_affine"
        and pointers[1] == "*fp16"
        and "f16.f64" not in ptx,
        "has no tensor-core product": multiplies and instruction not in ptx,
        "has no asynchronous copies": multiplies and "cp.async" not in ptx,
    }
    return {
        "kernel": variant.name,
        "architecture": architecture,
        "faults": [fault for fault, present in faults.items() if present],
        "registers": registers,
        "stack": stack,
        "programs": programs,
        "shared": compiled.metadata.shared,
        "constants": constants,
        "arrays": [each for each in pointers if each[0] == "*"],
    }


def scale(X, dtype, every_step=True):
    unit = np.ones(X.shape[1])
    terms = Terms(unit, unit, unit, unit, clip=(0.0, 1.0)) if every_step else Terms(unit, gain=unit)
    affine.affine(X, Affine(terms), 1, dtype, None)
    norms.normalize(X, "l2", 1, dtype, None)
    sums = statistics.column_sums(X, 1, None)
    running.absorb(sums, len(X), 1.0, Rule(1, 1), Running._make([ones((8, X.shape[1]))] * 5))
    selection.order_statistics(X, 1, np.zeros((X.shape[1], 6), int))
    with patch.multiple(selection, LONG_COLUMN=0, MANY_VALUES=0):
        selection.order_statistics(X, 1, np.zeros((X.shape[1], 6), int))


def bound(kind, metric, n_features, n_queries, size, dtype="float32", same=None):
    X, queries = (Rows.of(ones((count, n_features), dtype), metric) for count in (64, n_queries))
    eligible = None if same is None else Eligible(ones(64, "int32"), ones(n_queries, "int32"), same)
    return X, queries, kind(X, metric, 1.0).bounds(queries, size, eligible), eligible


def search(kind, metric, n_features, n_queries, size, dtype="float32", same=None):
    X, queries, bounds, eligible = bound(kind, metric, n_features, n_queries, size, dtype, same)
    answers.answer(X, queries, metric, 10, bounds, ranking.smallest(bounds.values, 18), eligible)


def measure(metric, n_features, grouped, dtype="float32"):
    X = ones((64, 2 if metric.name == "haversine" else n_features), dtype)
    distances.distances(X, X, metric, ones((64, 4), int) if grouped else None)


def rank(dtype):
    for width in (4096, 2**17):
        ranking.first_k(ones((1, width), dtype), 100)


def segment(metric, n_features, same=None, dtype="float32"):
    X = ones((64, 2 if metric.name == "haversine" else n_features), dtype)
    eligible = None if same is None else Eligible(*[ones(64, "int32")] * 2, same)
    segments.nearest_in_segments(X, X, metric, Segments(*np.full((4, 1), 32)), Wanted(4, eligible=eligible))


def vote():
    labels, weights = ones((4, 4), int), ones((4, 4))
    voting.winners(labels, voting.inverse_distances(weights), 3)
    voting.label_totals(labels, weights, 3)


def bend(X, dtype, forms=("uniform",), directions=(False,)):
    for inverse in directions:
        for form in forms:
            quantiles.quantile_map(X, example(form, X.shape[1])._replace(inverse=inverse), 1, dtype, None)
        powers.power_map(X, example("yeo-johnson", X.shape[1])._replace(inverse=inverse), 1, dtype, None)
    powers.power_sums(ones((3, 300)), np.ones((2, 3)))


def products_only():
    """The tiles that differ from one architecture to the next."""
    for n_features in (128, 768):
        bound(ProductBounder, Metric.named("euclidean"), n_features, 256, 32)


def one_of_each():
    products_only()
    search(ProductBounder, Metric.named("euclidean"), 128, 1, 128)
    search(ProductBounder, Metric.named("cosine"), 128, 256, 32, same=False)
    vote()
    bend(ones((256, 64), "float32"), "float32")
    scale(ones((2**15, 64), "float32"), "float16")
    search(DifferenceBounder, Metric.named("manhattan"), 64, 64, 32, same=True)
    measure(Metric.named("correlation"), 128, grouped=True)
    segment(Metric.named("euclidean"), 3, same=False)
    rank("float64")


def everything():
    one_of_each()
    rank("float32")
    for shape in [(256, 3), (256, 64), (4, 3, 4096), (1, 1)]:
        bend(ones(shape), "float64", ("uniform", "normal"), (False, True))
    scale(ones((1, 1), "float32"), "float32")  # lengths of 1 are compiled in
    measure(Metric.named("correlation"), 1, grouped=False)
    bound(DifferenceBounder, Metric.named("euclidean"), 1, 1, 16)
    for dtype in DTYPES:
        scale(ones((256, 64), dtype), dtype if "float" in dtype else "float32")
        measure(Metric.named("euclidean"), 128, True, dtype)
        search(ProductBounder, Metric.named("euclidean"), 128, 256, 32, dtype)
    for shape, dtype in product(
        [(256, 3), (256, 16), (256, 65), (4, 3, 4096), (4, 3, 49)], ["float32", "float64"]
    ):
        scale(ones(shape, dtype), dtype, every_step=dtype == "float64")
        statistics.column_sums(ones(shape, dtype), 1, ones(shape[0]))
    for norm in ("l1", "max"):
        norms.normalize(ones((64, 64), "float32"), norm, 1, "float32", None)
    for metric, n_features in product(METRICS, (3, 64)):
        segment(metric, n_features)
    for metric, grouped in product(METRICS, (False, True)):
        measure(metric, 128, grouped)
    for metric, n_features, grouped in product(METRICS[:3:2], (3, 16, 33), (False, True)):
        measure(metric, n_features, grouped, "float64")
    for n_features, n_queries, size in product((16, 32, 64, 128, 256), (1, 256), GROUP_SIZES):
        bound(ProductBounder, Metric.named("euclidean"), n_features, n_queries, size)
    for name in ("cosine", "inner_product"):
        search(ProductBounder, Metric.named(name), 100, 256, 32)
    for n_features, same in product((16, 64, 128, 256), (False, True)):
        search(ProductBounder, Metric.named("euclidean"), n_features, 256, 16, same=same)
    for name, n_features in [("cosine", 100), ("haversine", 2)]:
        bound(DifferenceBounder, Metric.named(name), n_features, 64, 32)
    for name, size, dtype in product(
        ("euclidean", "manhattan", "chebyshev"), GROUP_SIZES, ("float32", "float64")
    ):
        bound(DifferenceBounder, Metric.named(name), 8, 64, size, dtype)


def variants_of(architecture, work):
    """Each kernel that `work` launches, with its report."""
    device = CompilingDevice(architecture)
    with patch.object(launcher, "device_of", lambda X: device), patch.object(selfcheck, "require"):
        work()
    return device.reports


def compile_for(architecture, work):
    return list(variants_of(architecture, work).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("architectures", type=int, nargs="*", default=list(SHARED_LIMITS))
    parser.add_argument("--quick", dest="work", action="store_const", const=one_of_each, default=everything)
    options = parser.parse_args()
    if is_emulated():
        emulator.install()
    reports = [report for each in options.architectures for report in compile_for(each, options.work)]
    faults = sum(len(report["faults"]) for report in reports)
    return f"{faults} faults" if faults else 0


if __name__ == "__main__":
    sys.exit(main())
