#!/usr/bin/env python3
"""Run a command on the GPU, and show where the time of its steps goes, kernel by kernel.

    scripts/profile/kernels.py -- ./train config.json --max_steps 100
    scripts/benchmark.py L --seconds 0.5 --verbose --under 'scripts/profile/kernels.py --'

Kernels overlap, on different streams and by launching early. So each is charged the time from the
end of whatever ended before it, or from its own start if that is later, to its own end. The rest
is idle time. Only the second half of the steps counts. Tracing slows the host, so it overstates
the idle time of a run that waits for the host. It needs CUPTI, from the CUDA toolkit.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple


class Kernel(NamedTuple):
    end: int  # In nanoseconds. It comes first, as kernels are sorted by it.
    start: int
    name: str


def short_name(symbol: str) -> str:
    """A C++ symbol's function, with its epilogue or its pass of attention but no other types.

    cuBLASLt's matmuls all get one name."""
    if re.search("nvjet|gemm|xmma", symbol):
        return "cuBLASLt"
    names, at = [], 0
    while length := re.compile(r"\d+").search(symbol, at):
        at = length.end() + int(length[0])
        names.append(symbol[length.end() : at])
        if not names[-1].startswith("_GLOBAL__N"):  # That is a namespace without a name.
            break
    if not symbol.startswith("_Z") or not names:
        return symbol
    variant = re.search(r"([A-Za-z]+)(?:Epilogue|Shared)", symbol[at:])
    return f"{names[-1]} {variant[1]}" if variant else names[-1]


def trace(command: list[str], lines: Path, library: Path) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    build = ["cc", "-shared", "-fPIC", "-O2", str(Path(__file__).with_name("kernel_trace.c"))]
    for root in (toolkit, toolkit / "extras/CUPTI"):
        build += [f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64"]
    subprocess.run([*build, "-lcupti", "-o", str(library)], check=True)
    variables = {"CUDA_INJECTION64_PATH": str(library), "KERNEL_TRACE": str(lines)}
    subprocess.run(command, check=True, env=os.environ | variables)


def read_kernels(path: Path) -> list[Kernel]:
    fields = (line.split(maxsplit=3) for line in path.read_text().splitlines())
    return sorted(Kernel(int(end), int(start), short_name(name)) for start, end, _, name in fields)


def report(kernels: list[Kernel], marker: str) -> None:
    marks = [i for i, kernel in enumerate(kernels) if kernel.name == marker]
    marks = marks[len(marks) // 2 :]
    if len(marks) < 2:
        sys.exit(f"too few steps: {marker} ran fewer than three times")
    calls: Counter[str] = Counter()
    charged: Counter[str] = Counter()
    for i in range(marks[0] + 1, marks[-1] + 1):
        kernel, free_at = kernels[i], kernels[i - 1].end
        calls[kernel.name] += 1
        charged[kernel.name] += kernel.end - max(kernel.start, free_at)
        charged["(idle)"] += max(kernel.start - free_at, 0)
    steps = len(marks) - 1
    calls["in all"], charged["in all"] = calls.total(), charged.total()
    print(f"{'for each of ' + str(steps) + ' steps':40} {'calls':>8} {'us':>9}", file=sys.stderr)
    for name, nanoseconds in charged.most_common():
        line = f"{name[:40]:40} {calls[name] / steps:8.1f} {nanoseconds / steps / 1e3:9.1f}"
        print(line, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--step",
        default="grad_check_kernel",
        help="a kernel that runs once a step; next_tokens_kernel for generation",
    )
    parser.add_argument("--keep", type=Path, help="a file in which to keep the whole trace")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = options.keep or Path(folder, "trace.txt")
        trace(options.command, lines, Path(folder, "kernel_trace.so"))
        report(read_kernels(lines), options.step)


if __name__ == "__main__":
    main()
