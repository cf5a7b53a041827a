"""Work on a real Ray gives what it gives in one process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from probes import flattened

import driftrec
from benchmarks.servers import until

pytestmark = [pytest.mark.xdist_group("markov"), pytest.mark.usefixtures("isolated")]

# It starts a cluster, says where, and keeps it until its input ends.
HEAD = """
import sys
from driftrec.cluster import connected
with connected("local") as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
# A cluster of its own for each call, with blocks of a few users, an object of the user's, and a refusal from a worker.
PROGRAM = """
import os, driftrec, pytest
from driftrec.engine import everyone

class Own:
    learned = 0
    def learn_one(self, user, item): self.learned += 1
    def recommend(self, user, n): return []

before, own = dict(os.environ), Own()
driftrec.evaluate("clicks.csv", ["markov", own], cluster="local")
assert own.learned == 3000 and dict(os.environ) == before
everyone.ROWS, model = 70, driftrec.load("m.driftrec")
here, there = (list(everyone.lists_for(model, model.users(), 10, c, lambda n: None)) for c in (None, "local"))
assert len(here) == 12 and [(u, t.rows()) for u, t in here] == [(u, t.rows()) for u, t in there]
with pytest.raises(driftrec.InputError, match="max_category_share"):
    list(everyone.lists_for(model, ["u1"], 10, "local", lambda n: None, max_category_share=2))
"""


@pytest.fixture(autouse=True)
def files(shop, tmp_path):
    shop.events.write_csv(tmp_path / "clicks.csv")
    shop.items.write_csv(tmp_path / "items.csv")
    model = driftrec.Recommender("markov")
    model.set_items(shop.items)
    model.learn_many(shop.events)
    model.save(tmp_path / "m.driftrec")


def test_commands_on_a_cluster_that_is_joined(command, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a-token-for-tests")
    with subprocess.Popen(
        [sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address, started = head.stdout.readline().strip(), psutil.Process(head.pid).children(recursive=True)
        listening = [each.laddr.ip for p in started for each in p.net_connections() if each.status == "LISTEN"]
        assert listening and {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
        homes = {Path(each.environ()["HOME"]) for each in started if each.name() == "raylet"}
        assert [home.stat().st_mode & 0o777 for home in homes] == [0o700]
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Or joining looks for the machine's own address.
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        for line in (
            "evaluate clicks.csv -m markov -m trending --items items.csv --protocol holdout --exposure",
            "tune clicks.csv -m markov --trials 10",
            "recommend m.driftrec --all --category oak",
        ):
            here, there = (json.loads(command(f"{line} --json {more}")) for more in ("", f"--cluster {address}"))
            assert flattened(here) == flattened(there)
        monkeypatch.setenv("RAY_AUTH_TOKEN", "a-stranger's-token")
        assert "Cannot join" in command(f"recommend m.driftrec --all --cluster {address}", fails=True)
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))


def test_python_on_a_cluster_that_it_starts(tmp_path):
    scratch = Path(tempfile.mkdtemp())  # A socket's path must be short.
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    scratch.rmdir()  # It left nothing there.


def test_a_wrong_address_is_refused(command):
    assert "HOST:PORT" in command("evaluate clicks.csv --cluster ray://127.0.0.1:10001", fails=True)
    assert "refused" in command("evaluate clicks.csv --cluster 127.0.0.1:9", fails=True)
