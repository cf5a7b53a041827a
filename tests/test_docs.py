"""The examples in the README and the docs run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import driftrec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """A page's Python as one script, and its driftrec commands."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    script = "\n".join(code for language, code in blocks if language == "python")
    lines = [line for language, code in blocks if language == "sh" for line in code.splitlines()]
    commands = [["-m", *shlex.split(line, comments=True)] for line in lines if line.startswith("driftrec ")]
    return commands + [["-c", script]] * bool(script)


@pytest.mark.xdist_group(driftrec.models.DEFAULT)
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, shop, tmp_path):
    shop.events.write_csv(tmp_path / "clicks.csv")
    shop.items.write_csv(tmp_path / "items.csv")
    for arguments in examples(page):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
