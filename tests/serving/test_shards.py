"""The sharded service, on a real Ray."""

import contextlib
import functools
import os
import signal
import sqlite3
import threading
import time

import httpx
import pytest
from probes import holders

import driftrec
from benchmarks.servers import ADMIN, APP, until
from driftrec.answers import FORWARDED, shard_of
from driftrec.client import Client
from driftrec.serving.folder import Folder

pytestmark = [pytest.mark.xdist_group("shards"), pytest.mark.usefixtures("isolated")]


def named(prefix, shard, shards):
    return next(user for k in range(99) if shard_of(user := f"{prefix}-{k}@example.org", shards) == shard)


def settled(server):
    """Its stats, once every shard has learned every event."""

    def found():
        stats = server.stats()
        return not stats["problems"] and not any(shard["unsent"] for shard in stats["shards"]) and stats

    return until(found)


def models(server):
    """Each shard's, of a service that has stopped."""
    return [driftrec.load(shard.snapshots()[0].path) for shard in Folder(server.folder).shards()]


def counts(model):
    items = model._store.items
    return dict(zip(items.ids.texts.get(list(range(items.rows.size))), items.counts.tolist(), strict=False))


def test_any_listener_takes_any_request(serve, clicks, shop):
    server = serve("--shards", 3, model=None, config="[storage]\nerasure_delay = 0\n")
    urls = server.call("GET", "/v1/shards")["urls"]
    assert urls[0] == server.url and len(set(urls)) == 3

    def at(shard, method, path, body=None, key=ADMIN, **query):
        headers = {"authorization": f"Bearer {key}"}
        return server.http.request(method, urls[shard] + path, json=body, params=query, headers=headers)

    def items(shard, **query):
        return [each["item"] for each in at(shard, "GET", "/v1/recommendations", n=500, **query).json()["items"]]

    refused = at(1, "POST", "/v1/events", [*clicks[:50], {"user": "u1"}])
    assert refused.status_code == 400 and "$[50]" in refused.text and server.stats()["events"] == 0
    batch = [event | {"id": k} for k, event in enumerate(clicks)]
    assert at(1, "POST", "/v1/events", batch, key=APP).json() == {"accepted": 3000}
    assert at(2, "POST", "/v1/events", batch).json() == {"accepted": 0, "duplicates": 3000}
    stats = settled(server)
    assert (stats["events"], stats["users"], stats["models"][0]["events"]) == (3000, 80, 3000)
    assert [shard["users"] for shard in stats["shards"]] == [
        sum(shard_of(user, 3) == k for user in shop.events["user"].unique()) for k in range(3)
    ]
    assert sorted(event["id"] for event in server.exported()) == sorted(map(str, range(3000)))
    assert len(server.exported(user="u7")) == len(shop.events.filter(user="u7"))
    assert items(0, user="u7") == items(1, user="u7") == items(2, user="u7") != items(0, user="u8")
    forwarded = [FORWARDED in at(k, "GET", "/v1/recommendations", user="u7").headers for k in range(3)]
    assert forwarded == [k != shard_of("u7", 3) for k in range(3)]
    assert at(2, "GET", "/v1/stats", key="wrong").status_code == 401
    assert at(2, "DELETE", "/v1/users", key=APP, user="u7").status_code == 403
    assert {at(k, "GET", "/v1/recommendations", user="u7", history="f1").status_code for k in range(3)} == {400}
    assert "no shadows" in at(1, "PUT", "/v1/shadows", {"name": "m", "model": "markov"}).text
    assert "no shadows" in at(1, "PUT", "/v1/experiment", {"name": "e", "variants": {"main": 1, "m": 1}}).text
    assert len(server.call("GET", "/v1/overview")["trending"]) == 10

    # The catalogue is the same on all, by the time of the answer.
    at(2, "PUT", "/v1/items", [{"item": "f1", "hidden": True}, {"item": "f2", "title": "Two"}])
    assert at(1, "DELETE", "/v1/items", item="f3").json() == {"found": True}
    for k in range(3):
        assert {"f1", "f2", "f3"} & set(items(k)) == {"f2"}
        assert at(k, "GET", "/v1/items", item="f2").json()["title"] == "Two"

    # A history follows its merges from shard to shard, and so does an erasure.
    first, second, ana = named("cookie", 2, 3), named("phone", 0, 3), named("ana", 1, 3)
    server.post([{"user": user, "item": item} for user, item in ((first, "f4"), (second, "f5"), (ana, "f6"))])
    for source, target in ((first, second), (second, ana)):
        assert at(1, "POST", "/v1/users/merge", {"source": source, "target": target}).json() == {"found": True}
    assert not {"f4", "f5", "f6"} & set(items(0, user=ana)) and "f4" in items(0, user=first)
    assert server.stats()["users"] == 81 and holders(server.folder, first)
    assert at(2, "DELETE", "/v1/users", user=ana).json() == {"found": True}
    assert "f6" in items(0, user=ana)
    until(lambda: not server.stats()["erasures_pending"])
    assert not holders(server.folder, first, second, ana, '"facts"')  # The last is in every batch of examples.

    with Client(urls[1], APP) as client:
        went = []
        client._http.event_hooks["response"].append(lambda response: went.append(FORWARDED in response.headers))
        for user in ["u1", "u2", "u3", "u4", "u5", "u6"] * 2:
            assert [each.item for each in client.recommend(user)] == items(0, user=user)[:10]
            client.send([{"user": user, "item": "f9", "event": "impression"}])
        assert sum(went) == 1
    assert server.stop() == 0
    assert all(line.startswith("{") and "@example.org" not in line for line in server.lines)
    assert [model.info()["events"] for model in models(server)] == [3003] * 3


def test_killed_shards_lose_nothing_and_teach_nothing_twice(serve):
    """Set KILLS for more. Events have no ids, so only the service can keep one from counting twice."""
    server = serve("--shards", 2, model=None, config="[storage]\nsnapshot_events = 1\n")
    clicks = driftrec.simulate_shop(100_000, users=300, items=3000).events.drop("session").to_dicts()
    acknowledged, doubtful, done = set(), set(), threading.Event()

    def write(writer, url):
        for start in range(20 * writer, 10**9, 80):
            batch = [clicks[k % len(clicks)] | {"session": k} for k in range(start, start + 20)]
            status = 504
            with contextlib.suppress(httpx.TransportError):
                status = server.http.post(url + "/v1/events", json=batch).status_code
            {200: acknowledged, 504: doubtful}.get(status, set()).update(range(start, start + 20))
            if done.wait(0.005):
                return

    urls = server.call("GET", "/v1/shards")["urls"]
    writers = [threading.Thread(target=write, args=[k, urls[k % 2]]) for k in range(4)]
    list(map(threading.Thread.start, writers))
    try:
        for kill in range(int(os.environ.get("KILLS", 3))):
            time.sleep(0.4 + kill % 3 * 0.45)
            os.kill(process := server.stats()["shards"][kill % 2]["process"], signal.SIGKILL)
            until(lambda kill=kill: sum("Listening" in line for line in server.lines) == 3 + kill)
            until(lambda: not server.stats()["problems"])
            assert server.stats()["shards"][kill % 2]["process"] != process
        time.sleep(0.3)
    finally:
        done.set()
        list(map(threading.Thread.join, writers))
    settled(server)
    stored = server.exported()
    numbers = [int(event["session"]) for event in stored]
    assert len(acknowledged) > 1000 and len(set(numbers)) == len(numbers)
    assert acknowledged <= set(numbers) <= acknowledged | doubtful
    print(f"{len(acknowledged):,} events acknowledged")
    assert server.stop() == 0
    whole = driftrec.Recommender()
    whole.learn_many(stored)
    assert [counts(model) for model in models(server)] == [counts(whole)] * 2
    for shard in Folder(server.folder).shards():
        with contextlib.closing(sqlite3.connect(shard.database)) as log:
            assert {kind for (kind,) in log.execute("select kind from entries")} <= {"events"}


def test_resharding_keeps_every_list_and_event(serve, command, clicks, shop, tmp_path):
    users, guest, ana = [f"u{k}" for k in range(1, 40)], named("guest", 0, 2), named("ana", 1, 2)
    server = serve(model=None)
    server.call("PUT", "/v1/items", shop.items.to_dicts())
    server.post([*(event | {"id": k} for k, event in enumerate(clicks)), {"user": guest, "item": "f1"}])
    server.call("POST", "/v1/users/merge", {"source": guest, "target": ana})
    before, events = server.lists(users, categories="oak"), sorted(map(str, server.exported()))
    assert "Another server" in command("reshard --data data --shards 2", fails=True)
    server.stop(kill=True)
    assert "run `driftrec reshard --shards 2`" in command("serve --data data --port 0 --shards 2", fails=True)
    command("reshard --data data --shards 3")
    assert "had 3 shards" in command("reshard --data data --shards 2")
    command("backup --data data -o monday.tar")
    assert "reshard --shards 1" in command("rebuild --data data -m markov", fails=True)

    server.start()
    assert (server.lists(users, categories="oak"), sorted(map(str, server.exported()))) == (before, events)
    assert server.post([clicks[5] | {"id": 5}, {"user": "new", "item": "f2"}]) == {"accepted": 1, "duplicates": 1}
    server.call("DELETE", "/v1/users", user=ana)
    assert server.stop() == 0
    assert not holders(server.folder, ana, guest)
    command("reshard --data data --shards 1")
    assert "3,001 events" in command("export --data data -o all.jsonl")
    assert "at 3,001 events. Users erased again: 2" in command("restore monday.tar --data again")
    assert not holders(tmp_path / "again", ana, guest) and len(Folder(tmp_path / "again").shards()) == 2
    assert (server.start().stats()["events"], server.stats()["users"], server.stats()["shards"]) == (3002, 81, [])
    server.stop()
    assert "learned 3,001 events" in command("rebuild --data data")


def test_what_cannot_be_sharded_is_refused(command, tmp_path):
    for options, reason in (
        ("-m isgd", "isgd cannot be sharded.*name no user"),
        ("-m auto:context=hour,context_use=davi-best", "needs the events of every user"),
        ("--shadow markov", "no shadows"),
    ):
        with pytest.raises(AssertionError, match=reason):
            command(f"serve --data data --port 0 --shards 2 {options}")
    assert not list((tmp_path / "data").rglob("*.sqlite"))


@pytest.mark.parametrize("name", ["snapshots/main.000001.7.driftrec", "shards/notes.txt"])
def test_files_that_are_in_the_way_are_kept(command, tmp_path, name):
    (own := tmp_path / "data" / name).parent.mkdir(parents=True)
    own.write_text("the only copy")
    for line in ("serve --data data --port 0 --shards 2", "restore b.tar --data data"):
        assert "never written over" in command(line, fails=True)
    if name.startswith("shards"):
        (tmp_path / "data" / "log.sqlite").touch()
        assert "never written over" in command("reshard --data data --shards 2", fails=True)
    assert own.read_text() == "the only copy"


def test_a_crash_while_folders_are_swapped_leaves_the_old_or_the_new(tmp_path, monkeypatch):
    def counted(step, *arguments, **keywords):
        steps.pop()
        return step(*arguments, **keywords)

    for crash_at in range(1, 11):
        folder, steps = Folder(tmp_path / str(crash_at)), [None] * (crash_at - 1)
        with monkeypatch.context() as patch, contextlib.suppress(IndexError), folder.held():
            folder.database.write_text("old")
            (folder.models / "m").write_text("old")
            new = Folder(folder.staging / "new")
            with new.held():
                new.database.write_text("new")
                (new.models / "m").write_text("new")
            patch.setattr(os, "sync", lambda: None)
            for name in ("rename", "rmdir"):
                patch.setattr(os, name, functools.partial(counted, getattr(os, name)))
            folder.replace_by(new)
        with folder.locked():
            found = [path.read_text() for path in folder.path.rglob("*") if path.is_file() and path.name != "lock"]
        assert found == ["old" if crash_at == 1 else "new"] * 2
