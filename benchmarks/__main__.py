"""Times each row beside its peers, and prints the ratios by topic."""

import argparse
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import geometric_mean

from benchmarks import blas
from benchmarks.case import load_cases, machine_limits, measure
from benchmarks.chart import draw


def duration(seconds):
    unit, size = next(each for each in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= each[1])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def in_process(processes, library, function, *arguments):
    """Libraries disturb each other's OpenMP, so each has a process, and they take turns."""
    if library not in processes:
        blas.choose_for(library)
        processes[library] = ProcessPoolExecutor(1, mp_context=get_context("spawn"))
    return processes[library].submit(function, *arguments).result()


def time_row(case, processes, limits, verbose):
    """(ratio, cells), or None if a data set or every peer is missing."""
    results = {}
    for contender in case.contenders:
        try:
            results[contender] = in_process(processes, contender.split()[0], measure, case.name, contender)
        except (ImportError, FileNotFoundError) as error:
            print(f"{case.name}: no {contender} ({error})", file=sys.stderr)
            if not results:
                return None
        time.sleep(0 if os.environ.get("GPUSCALE_BENCH_TOY") else 0.1)  # lets its threads stop spinning
    if verbose:
        print(case.name, {name: duration(each["seconds"]) for name, each in results.items()}, file=sys.stderr)
    ours = results.pop(next(iter(case.contenders)))
    if not results:
        return None
    peer = min(results, key=lambda name: results[name]["seconds"])
    ratio = results[peer]["seconds"] / ours["seconds"]
    shares = [
        f"{ours[key] / ours['seconds'] / limit:.0%} of {name}"
        for key, (name, limit) in limits.items()
        if key in ours
    ]
    return ratio, [
        case.name,
        duration(ours["seconds"]),
        f"{peer} {duration(results[peer]['seconds'])}",
        f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}",
        f"{case.target:g}{' missed' if ratio < case.target else ''}",
        "".join(shares),
        f"{ours['peak'] / 2**20:.0f}",
    ]


def report(rows):
    """`rows` are (case, ratio, cells)."""
    for group in dict.fromkeys(case.group for case, *_ in rows):
        ratios = [ratio for case, ratio, _ in rows if case.group == group and case.is_fair]
        if ratios:
            print(f"- {group}: geometric mean {geometric_mean(ratios):.1f} over {len(ratios)} rows")
    for topic in sorted({case.topic or case.group for case, *_ in rows}):
        print(f"\n### {topic}\n")
        print("| row | gpuscale | fastest peer | ratio | target | share of the limit | peak MiB |")
        print("| --- " * 7 + "|")
        for case, _, (name, *cells) in rows:
            if (case.topic or case.group) == topic:
                print("| " + " | ".join([name.partition(": ")[2], *cells]) + " |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run only the rows whose name matches this regex"
    )
    parser.add_argument(
        "--toy", action="store_true", help="run once on tiny inputs, to check that it all works"
    )
    parser.add_argument("--verbose", action="store_true", help="print every peer's time as it goes")
    parser.add_argument("--chart", metavar="FILE", help="draw the headline rows")
    arguments = parser.parse_args()
    if arguments.toy:
        os.environ["GPUSCALE_BENCH_TOY"] = "1"
    cases = [case for name, case in load_cases().items() if re.search(arguments.pattern, name)]
    if not cases:
        parser.error("no row matches")
    processes = {}
    copy, product = in_process(processes, "gpuscale", machine_limits)
    limits = {"traffic": ("copy", copy), "flops": ("sgemm", product)}
    timed = {
        case.name: row for case in cases if (row := time_row(case, processes, limits, arguments.verbose))
    }
    for library, process in processes.items():
        print(f"{library}: BLAS kernels {in_process(processes, library, blas.kernels)}")
        process.shutdown()
    print(f"{os.cpu_count()} cores; copy {copy / 1e9:.0f} GB/s; sgemm {product / 1e9:.0f} GFLOP/s\n")
    report([(case, *timed[case.name]) for case in cases if case.name in timed])
    if arguments.chart:
        draw(timed.values(), arguments.chart)


if __name__ == "__main__":
    main()
