"""The hook with which Hatchling puts the program into a wheel.

It packages the program that BALLAST_PROGRAM names. Without that variable, as when pip installs from
a git URL, it runs make, which builds for this machine and reads its variables, such as CUDA_ARCHS,
from the environment.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The lower bounds are loose, so that pip keeps the versions that an installed PyTorch has pinned.
# NCCL and cuDNN are extras because their packages for CUDA 12 and 13 hold the same paths, and
# installing one would overwrite the other under PyTorch's feet.
REQUIREMENTS_BY_CUDA = {
    "12": [
        "nvidia-cublas-cu12>=12.1.3",
        "nvidia-nccl-cu12>=2.18; extra == 'nccl'",
        "nvidia-cudnn-cu12>=9,<10; extra == 'cudnn'",
    ],
    "13": [
        "nvidia-cublas>=13,<14",
        "nvidia-nccl-cu13; extra == 'nccl'",
        "nvidia-cudnn-cu13>=9,<10; extra == 'cudnn'",
    ],
}

# The libraries that are linked into the program, by the Debian packages that hold their licences.
LINKED_IN = ["lz4", "openblas", "snappy", "stb", "utf8proc", "yaml", "yaml", "zstd"]


def build_program(root: str) -> Path:
    target = "build/pip/ballast"
    without_debug_information = {"CFLAGS": "-O3", "NVCCFLAGS": "-O3"}
    subprocess.run(
        ["make", "BUILD=build/pip", target],
        cwd=root,
        env=without_debug_information | dict(os.environ),
        check=True,
    )
    return Path(root, target)


def requirements_of(program: Path) -> list[str]:
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    cuda = re.search(r"^CUDA (\d+)\.", version.stdout, re.MULTILINE)
    if not cuda:
        return []
    if cuda[1] not in REQUIREMENTS_BY_CUDA:
        raise ValueError(f"REQUIREMENTS_BY_CUDA names no packages for CUDA {cuda[1]}; add them")
    return REQUIREMENTS_BY_CUDA[cuda[1]]


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = os.environ.get("BALLAST_PROGRAM")
        program = Path(built).resolve() if built else build_program(self.root)
        build_data["shared_scripts"][str(program)] = "ballast"
        build_data["dependencies"] += requirements_of(program)
        root, shared = Path(self.root), build_data["shared_data"]
        shared["docs/ballast.1"] = "share/man/man1/ballast.1"
        for file in [*root.glob("configs/*"), *root.glob("demo/*")]:
            shared[str(file)] = f"share/ballast/{file.relative_to(root)}"
        for library in LINKED_IN:
            licence = Path(f"/usr/share/doc/lib{library}-dev/copyright")
            if licence.exists():
                build_data["extra_metadata"][str(licence)] = f"{library}.copyright"

        # This tag promises no other machine. scripts/wheel.sh has auditwheel find one that does.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
