"""The manual's examples that need a running server, as they are written."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"

pytestmark = [pytest.mark.xdist_group("serving"), pytest.mark.usefixtures("isolated")]  # where port 8000 is free


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def lines(page):
    typed = "".join(blocks(page, "console")).replace("\\\n", "")
    return [line.removeprefix("$ ") for line in typed.splitlines() if "demo --serve" not in line]


def test_a_server_is_started_used_and_looked_after(shop, tmp_path):
    shop.events.write_csv(tmp_path / "clicks.csv")
    shop.items.write_csv(tmp_path / "items.csv")
    place = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}

    def shell(typed):
        script = "\n".join(
            ['curl() { command curl --silent --show-error --fail --retry 3 --retry-all-errors "$@"; }', *typed]
        )
        done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **place)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def serving(line):
        with subprocess.Popen(shlex.split(line), stderr=subprocess.PIPE, text=True, **place) as server:
            try:
                assert any("Serving" in said for said in server.stderr)
                yield
            finally:
                server.terminate()
                server.communicate()
        assert server.returncode == 0

    for page in ("tutorial.md", "serving.md"):
        start, *requests = lines(page)
        with serving(start):
            assert '"source":"auto"' in shell(requests)
            for script in blocks(page, "py"):
                assert "oak" in shell([shlex.join(["python", "-c", script])])
    assert "now has markov" in shell(lines("deployment.md"))
