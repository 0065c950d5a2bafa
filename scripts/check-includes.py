#!/usr/bin/env python3
"""Check the structure of the C and CUDA sources, as docs/architecture.md describes it.

Includes point down the list of layers and form no cycle, folders stay small, each type name
belongs to one header, and only the CUDA back end and the NCCL collectives see CUDA.
"""

import os
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# A file may include from its own top-level folder, and from any that comes later in this list.
LAYERS = [
    "scripts",
    "tests",
    "train.c",
    "commands",
    "run",
    "training",
    "config",
    "tasks",
    "reports",
    "model",
    "data",
    "hub",
    "offload",
    "zero",
    "checkpoint",
    "backend",
    "base",
]
MOST_FILES_IN_A_FOLDER = 25

CUDA_HEADER = re.compile(r"cuda|cublas|cudnn|nccl|nvtx|nvml|cub/|mma\.h|backend/cuda/")
CUDA_ENTRY_POINT = "backend/cuda/open.h"  # It declares no CUDA type, so any file may include it.
MAY_SEE_CUDA = re.compile(r"backend/cuda/|zero/comm/nccl\.c")

SOURCE_SUFFIXES = (".c", ".h", ".cu", ".cuh")
NOT_SOURCE_FOLDERS = {"build", "models", "datasets", "output"}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](.+?)[>"]', re.MULTILINE)
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
C_TYPE = re.compile(
    r"^typedef [^;{(]*\(\*?(\w+)\)\("  # a function or a pointer to one
    r"|^typedef [^;{]*?(\w+)(?:\[\w*\]| __attribute__[^;]*)?;"  # another name for a type
    r"|^(?:typedef [^\n]*)?\} (\w+);",  # a struct, union or enum
    re.MULTILINE,
)
CUDA_TYPE = re.compile(r"^(?:template <[^\n]*> )?(?:struct|class|using) (\w+) [{:=]", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    includes: list[str]


def read_sources() -> dict[str, Source]:
    paths: list[Path] = []
    for folder, subfolders, names in os.walk(ROOT):
        if Path(folder) == ROOT:
            subfolders[:] = [s for s in subfolders if s[0] != "." and s not in NOT_SOURCE_FOLDERS]
        paths += [Path(folder, name) for name in names if name.endswith(SOURCE_SUFFIXES)]
    sources = {}
    for path in sorted(paths):
        name, text = str(path.relative_to(ROOT)), COMMENT.sub("", path.read_text("utf-8"))
        sources[name] = Source(name, text, INCLUDE.findall(text))
    return sources


def layer_of(path: str) -> str:
    return path.split("/")[0]


def module_of(path: str) -> str:
    """A module is x.c, x.h and the private header x_internal.h."""
    return os.path.splitext(path)[0].removesuffix("_internal")


def wrong_directions(sources: dict[str, Source]) -> Iterator[str]:
    for layer in sorted({layer_of(path) for path in sources} - set(LAYERS)):
        yield f"{layer} has no place among the layers.\nAdd it to LAYERS in this script."
    for source in sources.values():
        for header in source.includes:
            above, below = layer_of(source.path), layer_of(header)
            if header not in sources:
                beside = os.path.normpath(f"{os.path.dirname(source.path)}/{header}")
                if beside in sources and f'"{header}"' in source.text:
                    yield f"{source.path} includes {header}.\nGive its path from the tree's root."
            elif {above, below} <= set(LAYERS) and LAYERS.index(above) > LAYERS.index(below):
                yield (
                    f"{source.path} includes {header}, but {above}/ lies below {below}/.\n"
                    "Pass down the values that it needs, or move the declaration down. "
                    f"The order is {' > '.join(LAYERS[3:])}."
                )


def shortest_cycle(graph: dict[str, dict[str, str]], start: str) -> list[str]:
    """The nodes of a shortest way from `start` back to itself, or nothing if there is none."""
    ways, seen = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        for node in graph.get(way[-1], {}):
            if node == start:
                return way
            if node not in seen:
                seen.add(node)
                ways.append([*way, node])
    return []


def cycles(sources: dict[str, Source], by_module: bool) -> Iterator[str]:
    graph: dict[str, dict[str, str]] = defaultdict(dict)
    for source in sources.values():
        for header in filter(sources.__contains__, source.includes):
            user, used = (module_of(p) if by_module else p for p in (source.path, header))
            if user != used:
                graph[user][used] = f"{source.path} includes {header}"
    # One wrong include closes many cycles, so only the shortest of those that overlap is shown.
    reported: set[str] = set()
    for cycle in sorted((shortest_cycle(graph, start) for start in graph), key=len):
        if cycle and reported.isdisjoint(cycle):
            reported.update(cycle)
            steps = (graph[a][b] for a, b in zip(cycle, [*cycle[1:], cycle[0]], strict=True))
            yield (
                f"{' and '.join(sorted(cycle))} form a cycle: {'; '.join(steps)}.\n"
                "Move what they share into a header that includes none of them."
            )


def crowded_folders(sources: dict[str, Source]) -> Iterator[str]:
    for folder, count in Counter(os.path.dirname(path) for path in sources).items():
        if count > MOST_FILES_IN_A_FOLDER:
            yield (
                f"{folder}/ holds {count} source files, and the limit is {MOST_FILES_IN_A_FOLDER}."
                "\nGive one of its subjects a folder of its own."
            )


def repeated_types(sources: dict[str, Source]) -> Iterator[str]:
    headers: dict[str, set[str]] = defaultdict(set)
    for path, source in sources.items():
        if path.endswith((".h", ".cuh")):
            names = ["".join(groups) for groups in C_TYPE.findall(source.text)]
            for name in names + (CUDA_TYPE.findall(source.text) if path.endswith(".cuh") else []):
                headers[name].add(path)
    for name, paths in headers.items():
        if len(paths) > 1:
            yield (
                f"The type {name} is declared in {' and '.join(sorted(paths))}.\n"
                "Rename one of them or, if they are one type, include the header that owns it."
            )


def stray_cuda_headers(sources: dict[str, Source]) -> Iterator[str]:
    for source in sources.values():
        for header in source.includes:
            is_cuda = CUDA_HEADER.match(header) and header != CUDA_ENTRY_POINT
            if is_cuda and not MAY_SEE_CUDA.match(source.path):
                yield (
                    f"{source.path} includes {header}, which belongs to CUDA.\n"
                    "Reach the GPU through backend/backend.h, so that a build needs no toolkit."
                )


def main() -> int:
    sources = read_sources()
    found = [
        *wrong_directions(sources),
        *(list(cycles(sources, by_module=False)) or cycles(sources, by_module=True)),
        *crowded_folders(sources),
        *repeated_types(sources),
        *stray_cuda_headers(sources),
    ]
    for problem in found:
        print("check-includes:", problem.replace("\n", "\n    "), file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
