"""Prints, as JSON, the texts that load_dataset gives for each [name, config, revision] on standard
input. It is a program of its own because the libraries read HF_ENDPOINT as they are imported."""

import json
import sys


def allow_only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ["127.0.0.1", "localhost"]:
        raise SystemExit(f"the client wants to reach {arguments[0]}")


def main():
    sys.addaudithook(allow_only_loopback)
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # That would ask another host.
    datasets.disable_progress_bars()
    results = []
    for name, config, revision in json.load(sys.stdin):
        splits = datasets.load_dataset(name, config, revision=revision)
        results.append({split: list(rows["text"]) for split, rows in splits.items()})
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
