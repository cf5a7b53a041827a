import contextlib
import subprocess
import sys

import pytest

from benchmarks.servers import Server


@pytest.fixture
def serve(tmp_path):
    """Starts servers, by default of `markov`, and kills any that are left."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, folder="data", model="markov", **options):
            chosen = ["-m", model] if model else []
            return stack.enter_context(Server(tmp_path / folder, *chosen, *arguments, **options))

        yield start


@pytest.fixture
def command(tmp_path):
    def run(line, fails=False):
        done = subprocess.run(
            [sys.executable, "-m", "driftrec", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="session")
def clicks(shop):
    return shop.events.to_dicts()
