"""A stand-in for the Hugging Face hub on the loopback address, with the routes that downloads use.
test_hub_datasets.py shows that huggingface_hub and datasets accept it."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

CONVERSION = "refs/convert/parquet"
TOKEN = "hf_for_the_mock"
PAGE = 4  # entries on a page of a listing, so that most listings have several
API = re.compile(r"/api/(datasets|models)/(.+?)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
FILE = re.compile(r"/(?:(datasets)/)?(.+?)/resolve/([^/]+)/(.+)")


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def commit_of(files):
    return git_hash(repr(sorted(files.items())).encode())


def is_large(path):
    """Whether the hub would keep the file in Git LFS, and so serve it through a redirect."""
    return path.endswith((".parquet", ".arrow", ".gz", ".safetensors"))


def describe(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": git_hash(content)}
    if is_large(path):
        digest = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.requests.append(f"{self.command} {unquote(self.path)}")
        status, headers, body = self.route(urlsplit(self.path))
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def route(self, url):
        hub = self.server
        if url.path.startswith("/storage/"):
            return 200, {}, hub.storage[url.path]
        if match := API.fullmatch(url.path):
            kind, name, action, revision, path = match.groups()
        elif match := FILE.fullmatch(url.path):
            kind, name, revision, path = match.groups()
            action = "resolve"
        else:
            return 404, {}, b""
        if name in hub.renamed:
            return 307, {"Location": self.path.replace(name, hub.renamed[name], 1)}, b""
        revisions = hub.repositories.get((kind or "models", name))
        if not revisions:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        by_commit = {commit_of(files): files for files in revisions.values()}
        files = (revisions | by_commit).get(unquote(revision or "main"))
        if files is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if action == "tree":
            return self.listing(url, files, unquote(path or ""))
        if action == "resolve":
            return self.file(name, files, unquote(path))
        siblings = [{"rfilename": path} for path in files]
        return 200, {}, {"id": name, "sha": commit_of(files), "siblings": siblings}

    def listing(self, url, files, folder):
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        entries = {}
        for path, content in sorted(files.items()):
            for slash in re.finditer("/", path):
                parent = path[: slash.start()]
                entries[parent] = {"type": "directory", "path": parent, "size": 0, "oid": "0" * 40}
            entries[path] = describe(path, content)
        if folder and folder not in entries:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        recursive = query.get("recursive", "false").lower() == "true"
        start = f"{folder}/" if folder else ""
        listed = [
            entry
            for path, entry in entries.items()
            if path.startswith(start) and (recursive or "/" not in path[len(start) :])
        ]
        first = int(query.get("cursor", 0))
        link = f"{self.server.url}{url.path}?recursive={recursive}&cursor={first + PAGE}"
        headers = {"Link": f'<{link}>; rel="next"'} if first + PAGE < len(listed) else {}
        return 200, headers, listed[first : first + PAGE]

    def file(self, name, files, path):
        hub = self.server
        allowed = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if name in hub.gated and path != "README.md" and not allowed:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        headers = {"X-Repo-Commit": commit_of(files)}
        if path not in files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        content = files[path]
        if not is_large(path):
            return 200, headers | {"ETag": f'"{git_hash(content)}"'}, content
        digest = hashlib.sha256(content).hexdigest()
        place = f"/storage/{digest}/{quote(path)}"
        hub.storage[place] = content
        headers |= {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": len(content)}
        # The hub's storage is on another host, which clients tell by its name.
        return 302, headers | {"Location": f"http://localhost:{hub.server_port}{place}"}, b""


class Hub(ThreadingHTTPServer):
    """It serves for as long as its `with` block lasts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.renamed, self.storage = {}, {}, {}
        self.gated, self.requests = set(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, files, revision="main", kind="datasets", old_name=None):
        """`files` maps paths to text or bytes."""
        files = {path: c.encode() if isinstance(c, str) else c for path, c in files.items()}
        self.repositories.setdefault((kind, name), {})[revision] = files
        if old_name:
            self.renamed[old_name] = name

    def environment(self, home):
        """For a program that is to talk to this hub alone, and keep all its caches in `home`."""
        others = ("HF_", "HUGGING", "TRANSFORMERS_")
        return {key: value for key, value in os.environ.items() if not key.startswith(others)} | {
            "HF_ENDPOINT": self.url,
            "BALLAST_SQUAD_URL": self.url,
            "XDG_CACHE_HOME": str(home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "no_proxy": "*",
        }
