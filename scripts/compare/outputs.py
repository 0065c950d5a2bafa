"""Reads what a run left behind as plain values, and finds where two such readings differ."""

import csv
import hashlib
import json
import math
import re
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Each pattern is searched for in a value's path, such as "out/log.jsonl/3/loss".

# These values change from run to run, so only their presence is compared.
VOLATILE = re.compile(
    r"(runtime|per_second|step_ms|/seconds|share_of_peak)$|/mean_ms/|/elapsed_time_ms_\w+$"
    r"|state\.json/(crc32|files/log\.jsonl/\w+)$"  # The log holds times.
    r"|\.ballast-written\.json/run_config\.json$"  # The checksum of a file with absolute paths.
    r"|^out/sweep\.png$|(sweep\.csv|sweep\.stdout)/.*/steps$"
)

# A compatible program must still write these, but may give them other values.
MAY_CHANGE = re.compile(
    r"(memory\.json|\.stdout/0)/(device|host|disk|keys|largest_micro_batch|checkpoint_copy)\b"
    r"|^limited\.stdout/0/settings/"  # What the planner chooses follows the planned bytes.
    r"|/(device|host)_bytes$|\.png$|state\.json/files/|/(workload|device)$"
)

# A compatible program need not write these at all. Token caches are private to the program, and
# the cases show that it opens the old one's.
MAY_VANISH = re.compile(r"\.tokens$|\.no_effect$")

# Softmax ignores a key's bias. So its gradient is all rounding, and so are its steps.
ALL_ROUNDING = re.compile(r"\.(key|k_lin)\.bias/bits$")
# A tiny model's predictions differ only from their fourth digit on, which a correlation magnifies.
CORRELATION, CORRELATION_GAIN = re.compile(r"_(pearson|combined_score)$"), 1e4


@dataclass(frozen=True)
class Bits:
    """A tensor's elements."""

    content: bytes
    is_fp32: bool

    def __repr__(self) -> str:
        return digest(self.content)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_safetensors(content: bytes) -> dict[str, Any]:
    (header_size,) = struct.unpack_from("<Q", content)
    tensors: dict[str, Any] = json.loads(content[8 : 8 + header_size])
    for name, tensor in tensors.items():
        if name != "__metadata__":
            start, end = (8 + header_size + offset for offset in tensor.pop("data_offsets"))
            tensor["bits"] = Bits(content[start:end], tensor["dtype"] == "F32")
    return tensors


def read_events(content: bytes) -> dict[str, list[float]]:
    """TensorBoard's scalars by tag. Each is stored as its tag, the byte 0x15 and a float."""
    scalars: dict[str, list[float]] = {}
    for tag, value in re.findall(rb"(?is)((?:train|eval)/[\w/@]+)\x15(.{4})", content):
        is_time = VOLATILE.search(tag.decode())
        scalars.setdefault(tag.decode(), []).append(0 if is_time else struct.unpack("<f", value)[0])
    return scalars


def read_json_values(text: str) -> list[Any]:
    """The JSON values that follow one another in `text`."""
    values, decoder = [], json.JSONDecoder()
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def read_file(path: Path, folder: Path) -> object:
    content = path.read_bytes()
    try:
        if path.suffix == ".safetensors":
            return read_safetensors(content)
        if path.name.startswith("events.out.tfevents"):
            return read_events(content)
        text = content.decode().replace(str(folder), ".")
        if path.suffix == ".json":
            return json.loads(text)
        if path.suffix in {".jsonl", ".stdout"}:
            return read_json_values(text)
        if path.suffix == ".csv":
            return list(csv.DictReader(text.splitlines()))
        return text.splitlines()
    except (ValueError, struct.error):
        return digest(content)


def read_outputs(folder: Path) -> dict[str, Any]:
    """Every file of a case by its path, without the times and hashes that some names hold."""
    outputs: dict[str, Any] = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if not path.is_file() or name.startswith(("in/", "stored")) or path.suffix == ".stderr":
            continue
        if path.suffix == ".tokens":
            name = re.sub(r"-[0-9a-f]+\.tokens$", ".tokens", name)
            outputs[name] = sorted([*outputs.get(name, []), digest(path.read_bytes())])
        else:
            outputs[re.sub(r"(tfevents)\..*", r"\1", name)] = read_file(path, folder)
    return outputs


def is_near(old: object, new: object, rounding: float, path: str) -> bool:
    """Whether a tensor moved by at most this share of its norm, or a number by a tenth of that."""
    if isinstance(old, Bits) and isinstance(new, Bits) and old.is_fp32 and new.is_fp32:
        before, after = array("f", old.content), array("f", new.content)
        return len(before) == len(after) and (
            ALL_ROUNDING.search(path) is not None
            or math.dist(before, after) <= rounding * math.hypot(*before)
        )
    if isinstance(old, float) and isinstance(new, float):
        gain = CORRELATION_GAIN if CORRELATION.search(path) else 1
        return math.isclose(old, new, rel_tol=gain * rounding / 10)
    return False


def is_same(old: object, new: object) -> bool:
    # As text, NaN equals NaN and true is not 1.
    return json.dumps(old, default=repr) == json.dumps(new, default=repr)


def differences(
    old: object, new: object, identical: bool, rounding: float = 0, path: str = ""
) -> Iterator[str]:
    """Yields "PATH: what differs". Unless `identical`, `new` may have more files and fields.

    With a `rounding`, tensors and real numbers need only be near.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}/{key}" if path else key
            if not identical and (key not in old or MAY_VANISH.search(inner)):
                continue
            if key in old and key in new:
                yield from differences(old[key], new[key], identical, rounding, inner)
            else:
                yield f"{inner}: {'is missing' if key in old else 'is new'}"
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path}: had {len(old)} items, and now has {len(new)}"
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
            yield from differences(old_item, new_item, identical, rounding, f"{path}/{index}")
    elif VOLATILE.search(path) or (not identical and MAY_CHANGE.search(path)):
        return
    elif not is_same(old, new) and not (rounding and is_near(old, new, rounding, path)):
        yield f"{path}: was {old!r:.60}, and is now {new!r:.60}"
