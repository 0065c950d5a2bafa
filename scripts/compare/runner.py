"""Runs the cases with both programs, and keeps the old program's outputs for the next time."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import inputs, keys
from .cases import Case
from .outputs import differences, digest, read_outputs
from .programs import run_program

RESUMED_CHECKPOINT = "checkpoint-3"


class Comparison:
    """Owns two folders in `cache`: `new`, and an `old-HASH` for this old program and script."""

    def __init__(self, old: Path, new: Path, cache: Path, identical: bool, device: str) -> None:
        self.old, self.new, self.identical, self.device = old, new, identical, device
        sources = [old, *sorted(Path(__file__).parent.glob("*.py"))]
        key = digest(b"".join(path.read_bytes() for path in sources) + device.encode())
        self.old_root, self.new_root = cache / f"old-{key}", cache / "new"
        for stale in [self.new_root, *cache.glob("old-*")]:
            if stale != self.old_root:
                shutil.rmtree(stale, ignore_errors=True)
        self.inputs = self.new_root / "in"
        inputs.write_inputs(self.inputs)

    def make_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "in").symlink_to("../../new/in")

    def run_commands(
        self, program: Path, commands: dict[str, str], folder: Path, ranks: int
    ) -> None:
        for name, command in commands.items():
            words = command.replace("--device cpu", f"--device {self.device}").split()
            arguments = [expand(word, folder) for word in words]
            exit_code, output, errors = run_program(program, arguments, folder, ranks)
            without_effect = sorted(re.findall(r"^no effect: (.*?):", errors, re.MULTILINE))
            (folder / f"{name}.exit_code").write_text(str(exit_code))
            (folder / f"{name}.stdout").write_text(output, "utf-8")
            (folder / f"{name}.stderr").write_text(
                f"train {' '.join(arguments)}\n{errors}", "utf-8"
            )
            (folder / f"{name}.no_effect").write_text("\n".join(without_effect), "utf-8")

    def run_case(self, program: Path, case: Case, folder: Path) -> None:
        self.make_folder(folder)
        self.run_commands(program, case.commands, folder, case.ranks)
        stored = self.old_root / case.name
        if case.reopen and (stored / "out" / RESUMED_CHECKPOINT).exists():
            shutil.copytree(stored / "tokens", folder / "stored-tokens")
            shutil.copytree(stored / "out", folder / "stored")
            shutil.copytree(stored / "out", folder / "resumed", ignore=written_after_the_kill)
            self.run_commands(program, case.reopen, folder, case.ranks)

    def compare_case(self, case: Case) -> list[str]:
        old, new = self.old_root / case.name, self.new_root / case.name
        finished = self.old_root / f"{case.name}.finished"
        if not finished.exists():
            self.run_case(self.old, case, old)
            # Two programs that both fail would agree, and the case would test nothing.
            if problems := list(wrong_exit_codes(case, old)):
                return [f"with the old program, {problem}" for problem in problems]
            finished.touch()
        self.run_case(self.new, case, new)
        rounding = 0 if self.identical else case.rounding
        return list(wrong_exit_codes(case, new)) or [
            *differences(read_outputs(old), read_outputs(new), self.identical, rounding),
            *(resume_faults(new) if "resume" in case.reopen else []),
        ]

    def compare_keys(self, manual: str) -> list[str]:
        folder = self.new_root / "keys"
        self.make_folder(folder)
        cached = self.old_root / f"keys-{digest(manual.encode())}.json"
        if not cached.exists():
            self.old_root.mkdir(exist_ok=True)
            cached.write_text(json.dumps(keys.old_responses(self.old, folder, manual)))
        rows = json.loads(cached.read_text())
        responses = [(key, value, keys.Response(*response)) for key, value, response in rows]
        if not any(response.accepted for _, _, response in responses):
            return ["the old program accepted no key, so nothing was compared"]
        return list(keys.key_differences(responses, self.new, folder, self.identical))


def expand(word: str, folder: Path) -> str:
    matches = sorted(folder.glob(word)) if "*" in word else []
    return str(matches[0].relative_to(folder)) if matches else word


def written_after_the_kill(directory: str, names: list[str]) -> list[str]:
    if Path(directory).name != "out":
        return []
    # The log stays, as resuming has to cut it back to the checkpoint's step.
    return [name for name in names if name not in {RESUMED_CHECKPOINT, "log.jsonl"}]


def wrong_exit_codes(case: Case, folder: Path) -> Iterator[str]:
    for name in case.commands | case.reopen:
        path = folder / f"{name}.exit_code"
        if not path.exists():
            yield f"{name}: did not run"
        elif int(path.read_text()) != case.exit_code:
            last_line = (folder / f"{name}.stderr").read_text("utf-8").splitlines()[-1]
            yield f"{name}: exit code {path.read_text()}, not {case.exit_code}: {last_line}"


def resume_faults(folder: Path) -> Iterator[str]:
    """A run that silently started afresh would end on the right bits, but with other times."""
    saved_log = (folder / "stored" / RESUMED_CHECKPOINT / "log.jsonl").read_bytes()
    log = folder / "resumed/log.jsonl"
    if not log.exists() or not log.read_bytes().startswith(saved_log):
        yield "resumed/log.jsonl: does not go on from the old program's checkpoint"
