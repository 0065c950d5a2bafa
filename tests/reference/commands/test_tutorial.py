"""Runs the commands of docs/tutorial.md, and checks what they print against what the page shows.

A `text` block shows lines that the `sh` block before it prints. In it, "..." stands for anything.
"""

import re
import subprocess

from conftest import BUILD, ROOT


def test_the_tutorial_does_what_it_shows(tmp_path):
    (tmp_path / "train").symlink_to(BUILD / "train")
    (tmp_path / "demo").symlink_to(ROOT / "demo")
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert {kind for kind, _ in blocks} == {"sh", "text"}
    for kind, block in blocks:
        if kind == "sh":
            shell = ["bash", "-e", "-o", "pipefail", "-c", block]
            done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
        else:
            shown = ".*".join(re.escape(part) for part in block.split("..."))
            assert re.search(shown, done.stdout), done.stdout
    for name in re.findall(r"^\| `(.*?)` \|", page, re.MULTILINE):
        assert (tmp_path / "output/tickets" / name).exists()
