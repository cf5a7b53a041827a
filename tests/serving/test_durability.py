"""Nothing that was acknowledged is lost, and nobody who was erased comes back."""

import contextlib
import os
import random
import resource
import threading
import time

import httpx
import pytest
from probes import holders

import driftrec
from benchmarks.servers import until
from driftrec import Recommender
from driftrec.serving.folder import Folder
from driftrec.serving.log import Log, Write

pytestmark = pytest.mark.xdist_group("serving")
USERS = [f"u{k}" for k in range(1, 30)]
ANA, GUEST = 'ana"é@example.org', "guest-cookie-8841"
WIDE = "markov:successors=2048"  # whose snapshots are large
QUICK = "[storage]\nerasure_delay = 0\n"


def lists_of(events, model="markov", users=USERS):
    library = Recommender(model)
    for event in events:
        library.learn_one(**{name: value for name, value in event.items() if name != "id"})
    return {user: library.recommend(user) for user in users}


def test_kills_under_load_lose_nothing(serve):
    """Set KILLS for more. Half of them wait for a snapshot's draft to appear."""
    kills, chance = int(os.environ.get("KILLS", 6)), random.Random(0)
    server = serve(model="auto", config="[storage]\nsnapshot_events = 1\nretention_events = 100_000_000")
    clicks = driftrec.simulate_shop(100_000, users=300, items=3000).events.to_dicts()
    acknowledged, numbers, mid_snapshot = set(), [0] * 3, 0

    def batch(writer):
        start = (3 * numbers[writer] + writer) * 20
        return [clicks[k % len(clicks)] | {"id": str(k)} for k in range(start, start + 20)]

    def write(writer):
        with contextlib.suppress(httpx.TransportError):
            while True:  # The batch that was under way at a kill is sent again.
                server.post(batch(writer))
                acknowledged.update(event["id"] for event in batch(writer))
                numbers[writer] += 1
                time.sleep(0.005)

    def drafts():
        return list((server.folder / "snapshots").glob(".*"))

    for kill in range(kills):
        writers = [threading.Thread(target=write, args=[writer]) for writer in range(3)]
        list(map(threading.Thread.start, writers))
        deadline = time.monotonic() + (10 if kill % 2 else chance.uniform(0.05, 1.3))
        while time.monotonic() < deadline and not (kill % 2 and drafts()):
            time.sleep(0.0005)
        server.process.kill()
        list(map(threading.Thread.join, writers))
        server.stop()
        mid_snapshot += bool(drafts())
        assert server.start().stats()["events"] >= len(acknowledged)
    events = server.exported()
    ids = [event["id"] for event in events]
    assert len(ids) == len(set(ids)) == server.stats()["events"]
    assert acknowledged <= set(ids)
    assert server.lists(USERS) == lists_of(events, "auto")
    assert mid_snapshot
    print(f"{kills} kills, {mid_snapshot} during a snapshot; {len(acknowledged):,} events acknowledged")


def test_a_retry_counts_once_even_after_a_restart(serve):
    server, batch = (
        serve(),
        [{"user": "a", "item": "x", "id": 1}, {"user": "a", "item": "y", "id": "1"}, {"user": "a", "item": "z"}],
    )
    assert server.post(batch) == {"accepted": 2, "duplicates": 1}
    server.stop(kill=True)
    assert server.start().post(batch) == {"accepted": 1, "duplicates": 2}
    assert [event["item"] for event in server.exported()] == ["x", "z", "z"]
    assert abs(server.exported()[0]["time"] - time.time()) < 600


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_newest_snapshot_loses_nothing(serve, clicks, damage):
    server = serve()
    for part in (clicks[:1000], clicks[1000:2000]):
        server.post(part)
        assert server.stop() == 0
        server.start()
    server.post(clicks[2000:])
    server.stop(kill=True)
    newest = max((server.folder / "snapshots").iterdir())
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.unlink() if damage == "remove" else newest.write_bytes(content if damage == "flip" else content[:5000])
    assert server.start().lists(USERS) == lists_of(clicks)


def test_with_no_sound_snapshot_it_says_so_and_a_rebuild_recovers(serve, command, clicks):
    server = serve()
    server.post(clicks)
    server.stop()
    for path in (server.folder / "snapshots").iterdir():
        path.write_bytes(b"lost")
    assert "driftrec rebuild" in command("serve --data data --port 0", fails=True)
    command("rebuild --data data")
    assert server.start().lists(USERS) == lists_of(clicks)
    server.stop()
    (server.folder / "log.sqlite").write_bytes(b"")
    assert "log.sqlite is gone" in command("serve --data data --port 0", fails=True)


def test_a_full_disk_refuses_writes_serves_lists_and_recovers(serve, clicks):
    server, accepted = serve(model=WIDE, config="storage.snapshot_events = 1"), []
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    for start in range(0, len(clicks), 100):
        response = server.http.post("/v1/events", json=clicks[start : start + 100])
        assert response.status_code in (200, 503)
        accepted += clicks[start : start + 100] * (response.status_code == 200)
    assert 0 < len(accepted) < len(clicks)
    assert server.lists(USERS) == lists_of(accepted, WIDE)
    until(lambda: "snapshot" in server.stats()["problems"])
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert server.http.post("/v1/events", json=clicks[:1]).status_code == server.http.get("/readyz").status_code == 503
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: server.http.get("/readyz").status_code == 200 and not server.stats()["problems"])
    server.post(clicks[-50:])
    server.stop(kill=True)
    assert server.start().lists(USERS) == lists_of(accepted + clicks[-50:], WIDE)
    assert server.stats()["events"] == len(accepted) + 50


def test_retention_bounds_the_log_and_keeps_the_catalogue(serve, command, shop, clicks):
    server = serve(config="storage.retention_events = 1000")
    server.call("PUT", "/v1/items", shop.items.to_dicts())
    server.call("PUT", "/v1/items", [{"item": "f1", "hidden": True}])
    server.call("DELETE", "/v1/items", item="f2")
    for start in range(0, len(clicks), 50):
        server.post(clicks[start : start + 50])
    before = server.lists(USERS)
    until(lambda: len(server.exported()) <= 1150)
    assert len(server.exported()) > 800
    server.stop(kill=True)
    max((server.folder / "snapshots").iterdir()).write_bytes(b"lost")
    assert (server.start().lists(USERS), server.stats()["events"]) == (before, len(clicks))
    assert "Another server" in command("rebuild --data data -m trending", fails=True)
    server.stop()
    assert "--partial" in command("rebuild --data data -m trending", fails=True)
    command("rebuild --data data -m trending --partial")
    rebuilt = serve(model=None)
    assert rebuilt.stats()["model"] == "trending"
    assert rebuilt.call("GET", "/v1/items", item="f1")["title"] == shop.items["title"][0]
    assert not {"f1", "f2"} & {item for item, *_ in rebuilt.lists(["stranger"], n=1000)["stranger"]}


def with_ana(server, clicks):
    """She is in old and new entries, first as a guest."""
    server.post([{"user": GUEST, "item": "f1"}, *clicks[:1500]])
    server.call("POST", "/v1/users/merge", {"source": GUEST, "target": ANA})
    server.post([{"user": ANA, "item": "f2", "session": ANA, "id": ANA}, *clicks[1500:]])


def test_an_erased_user_leaves_the_lists_at_once_and_then_every_file(serve, clicks):
    server = serve("--shadow", "trending", config=QUICK + "retention_events = 10_000\nsnapshot_events = 1")
    with_ana(server, clicks)
    until(lambda: any(name.endswith(".parquet") for name in holders(server.folder, GUEST)))
    server.post([{"user": ANA, "item": "f3"}])
    until(lambda: any(name.startswith("trending") for name in holders(server.folder, ANA)))
    assert len(server.exported(user=ANA)) == 2
    assert server.call("DELETE", "/v1/users", user=ANA) == {"found": True}
    assert server.lists([ANA])[ANA] == server.lists(["stranger"])["stranger"]
    assert server.exported(user=ANA) == []
    before = server.lists([*USERS, ANA])
    until(lambda: not server.stats()["erasures_pending"])
    assert holders(server.folder, "@example.org", GUEST) == set()
    assert len(server.exported()) == len(clicks)
    server.stop(kill=True)
    max((server.folder / "snapshots").glob("main*")).unlink()
    assert server.start().lists([*USERS, ANA]) == before
    assert server.stats()["events"] == len(clicks) + 3


@pytest.mark.parametrize("kill", [True, False])
def test_an_erasure_outlives_a_stop_and_spares_what_came_after_it(serve, clicks, kill):
    server = serve(config="storage.erasure_delay = 30")
    time.sleep(1.2)  # The check for erasures left by a crash is over.
    with_ana(server, clicks)
    for user in (ANA, "u1"):
        server.call("DELETE", "/v1/users", user=user)
    server.post([{"user": "u1", "item": "f9", "time": 2e9}])
    server.stop(kill)
    assert bool(holders(server.folder, "@example.org")) == kill
    (server.folder / "snapshots" / ".a-draft.tmp").write_text(ANA)
    server.start()
    until(lambda: not server.stats()["erasures_pending"])
    assert holders(server.folder, "@example.org", GUEST) == set()
    assert server.exported(user="u1") == [{"user": "u1", "item": "f9", "time": 2e9}]


def test_a_backup_of_a_running_server_restores_it_less_those_erased_since(serve, command, clicks, tmp_path):
    server = serve(config=QUICK + "retention_events = 10_000")
    with_ana(server, clicks)
    until(lambda: list((server.folder / "log-archive").iterdir()))
    command("backup --data data -o b.tar")
    assert "Wrote 3,002 events" in command("export --data data -o events.jsonl")
    assert len(driftrec.read_events(tmp_path / "events.jsonl")) == 3002
    server.call("DELETE", "/v1/users", user=ANA)
    before = server.lists([*USERS, ANA])
    server.stop(kill=True)
    assert "never written over" in command("restore b.tar --data data", fails=True)
    assert "Cannot restore" in command("restore events.jsonl --data new", fails=True)
    server.folder.rename(tmp_path / "moved")
    assert "--erasures-from" in command("restore b.tar --data new", fails=True)
    assert "erased again: 1." in command("restore b.tar --data new --erasures-from moved")
    assert holders(tmp_path / "new", "@example.org", GUEST) == set()
    restored = serve(folder="new")
    assert restored.lists([*USERS, ANA]) == before
    restored.call("DELETE", "/v1/users", user="u1")
    command("restore b.tar --data newer --erasures-from moved")
    assert holders(tmp_path / "newer", "@example.org", GUEST, '"user":"u1"') == set()
    assert holders(tmp_path / "newer", '"user":"u2"')
    command("restore b.tar --data whole --without-erasures")
    assert holders(tmp_path / "whole", "@example.org")


@pytest.mark.parametrize("spelling", ["a/né", "a\\/n\\u00E9", "\\u0061/n\\u00e9"])
def test_an_erasure_finds_a_set_aside_message_however_it_is_escaped(tmp_path, spelling):
    messages = [("stream", time.time(), "no item", f'{{"user": "{user}"}}'.encode()) for user in (spelling, "bo")]
    with contextlib.closing(Log(Folder(tmp_path))) as log:
        log.append([Write([], set_aside=messages)])
        log.scrub({"a/né": 1})
        assert [each.message for each in log.set_aside()] == ['{"user": "bo"}']


def test_a_log_beyond_retention_is_all_learned_at_the_founding(serve, command, shop, clicks, tmp_path):
    shop.events.write_csv(tmp_path / "clicks.csv")
    server = serve("--from", tmp_path / "clicks.csv", config="[storage]\nretention_events = 1000")
    assert server.lists(USERS) == lists_of(clicks)
    assert (server.stats()["events"], len(server.exported())) == (3000, 1000)
    server.stop()
    assert "--partial" in command("rebuild --data data", fails=True)


def test_a_shadow_outlasts_a_log_that_cannot_be_read(serve, clicks):
    server = serve(config="[storage]\nretention_events = 20_000")
    server.post(clicks)
    (archived,) = until(lambda: list((server.folder / "log-archive").glob("*.parquet")))
    content = archived.read_bytes()
    archived.write_bytes(b"")
    server.call("PUT", "/v1/shadows", {"name": "twin", "model": "markov"})
    until(lambda: "shadows' reading" in server.stats()["problems"])
    archived.write_bytes(content)
    until(lambda: server.stats()["models"][1]["events"] == len(clicks))


def test_a_damaged_archive_file_is_reported_and_holds_back_erasure_but_not_lists(serve, command, clicks):
    server = serve(config=QUICK + "retention_events = 20_000")
    with_ana(server, clicks)
    archived = until(lambda: sorted((server.folder / "log-archive").glob("*.parquet")))[0]
    archived.write_bytes(archived.read_bytes()[:-100])
    server.call("DELETE", "/v1/users", user=ANA)
    until(lambda: server.stats()["problems"].keys() == {"erasure", "retention"})
    assert f"{archived.name} is damaged" in server.stats()["problems"]["erasure"]
    assert server.stats()["erasures_pending"] == 1
    assert all(server.lists(USERS).values())
    with pytest.raises(httpx.RemoteProtocolError):
        server.exported()
    assert f"{archived.name} is damaged" in command("export --data data -o events.jsonl", fails=True)
    archived.unlink()
    until(lambda: not server.stats()["problems"] and not server.stats()["erasures_pending"])
    assert holders(server.folder, "@example.org", GUEST) == set()
