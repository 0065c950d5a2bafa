#!/usr/bin/env python3
"""Time any rows of docs/performance.md in one go, with whole runs of ./train.

Weights are random, and so are tokens unless a row is on SQuAD or SST-2. At least ten seconds of
steps are timed, because a GPU slows down when it reaches its power limit. A step's time is the
median of three rounds' means, after warm-up. A run with a skipped step or a loss that is not finite
fails. The rows that generate give the mean time of a batch. The rows are in bench/rows.py.
"""

import argparse
import dataclasses
import json
import shlex
import sys
import tempfile
from pathlib import Path

from bench.peers.launch import run_command, speedup, time_peer
from bench.program import BenchmarkError
from bench.rows import PEERS, ROWS, Settings
from bench.timing import time_row


def outside_peer(argument: str) -> tuple[str, str]:
    name, _, command = argument.partition("=")
    if name not in ROWS or not shlex.split(command):
        raise argparse.ArgumentTypeError("give a row and a command, as in 'A=python step.py'")
    return name, command


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=sorted(ROWS))
    parser.add_argument("--train", default="./train", help="the program")
    parser.add_argument("--squad", default="datasets/squad/train-v1.1.json")
    parser.add_argument("--sst2", default="datasets/sst2/train.tsv", help="GLUE's training file")
    parser.add_argument("--tokenizer", default="models/bert-base-uncased")
    parser.add_argument("--seconds", type=float, default=10, help="the least time to measure")
    parser.add_argument("--peers", action="store_true", help="also time each row's Python peer")
    parser.add_argument("--eager", action="store_true", help="do not compile the peers' models")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        type=outside_peer,
        metavar="ROW=COMMAND",
        help="run this as that row's peer, and show the last line of JSON that it prints",
    )
    parser.add_argument("--under", default="", help="a profiler's command, to put before each run")
    parser.add_argument("--verbose", action="store_true", help="show what each run prints")
    options = parser.parse_args(arguments)
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    if options.eager and not options.peers:
        parser.error("--eager needs --peers")
    names = [name for name, _ in options.peer]
    for name in names:
        if name not in options.rows:
            parser.error(f"--peer names row {name}, which is not among the rows to time")
        if names.count(name) > 1:
            parser.error(f"--peer names row {name} twice")
    options.peer = dict(options.peer)
    return options


def peer_result(name: str, options: argparse.Namespace, folder: Path, ours: Settings) -> Settings:
    if command := options.peer.get(name):
        return {"command": command} | run_command(shlex.split(command), options.verbose)
    if name not in PEERS:
        return {"skipped": "this row has no peer"}
    peer = PEERS[name]
    if options.eager and peer.engine == "compiled":
        peer = dataclasses.replace(peer, engine="eager")
    return time_peer(ROWS[name], peer, options, folder, ours)


def row_result(name: str, options: argparse.Namespace, folder: Path) -> Settings:
    try:
        ours = time_row(ROWS[name], options, folder)
    except (BenchmarkError, OSError) as error:
        return {"failed": str(error)}
    if not options.peers and name not in options.peer:
        return ours
    try:
        theirs = peer_result(name, options, folder, ours)
    except (BenchmarkError, OSError) as error:
        return ours | {"failed": f"the peer: {error}"}
    ratio = speedup(ours, theirs)
    return ours | {"peer": theirs} | ({"speedup": ratio} if ratio else {})


def main(arguments: list[str]) -> int:
    options, failed = parse_options(arguments), False
    for name in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            result = row_result(name, options, Path(folder))
        failed |= "failed" in result
        print(json.dumps({"row": name} | result), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
