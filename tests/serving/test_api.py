"""The routes, against the library."""

import asyncio
import datetime
import json
import socket
import subprocess
import sys
import threading
from importlib.resources import files

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import driftrec
from benchmarks.servers import ADMIN, APP, Server, until
from driftrec import Recommender, SettingError
from driftrec.client import Client, ServiceError
from driftrec.private import Pack
from driftrec.serving.config import Config, read_config
from driftrec.serving.routes import ROUTES

pytestmark = pytest.mark.xdist_group("serving")
ODD = "a/b ?&=+%20#é\n名前"


@pytest.fixture(scope="module")
def pair(tmp_path_factory, shop, clicks):
    """A server of the default model, and a recommender that was told the same."""
    library = Recommender()
    library.set_items(shop.items)
    library.learn_many(shop.events)
    with Server(tmp_path_factory.mktemp("api") / "data") as server:
        server.call("PUT", "/v1/items", shop.items.to_dicts())
        for start in range(0, len(clicks), 700):
            assert server.post(clicks[start : start + 700]) == {"accepted": len(clicks[start : start + 700])}
        yield server, library


def rows(answer):
    return [tuple(each.values()) for each in answer["items"]]


@pytest.mark.parametrize(
    "asked",
    [
        {"user": "u1"},
        {},
        {"user": "stranger", "n": 3, "offset": 2},
        {"history": ["f1", "f2"], "exclude": ["f3", "f31"]},
        {"user": "u2", "include": ["f4", "f50", "f60"], "session": "s1", "time": 1_790_000_000},
        {"user": "u3", "categories": ["oak", "office"], "all_categories": True},
        {"user": "u3", "n": 1000, "max_category_share": 0.3},
    ],
)
def test_lists_equal_the_librarys(pair, asked):
    server, library = pair
    assert rows(server.call("POST", "/v1/recommendations", asked)) == library.recommend(**asked)
    assert rows(server.call("GET", "/v1/recommendations", **asked)) == library.recommend(**asked)


def test_the_client_does_what_the_library_does(pair):
    server, library = pair
    with Client(server.url, ADMIN) as client:
        when = datetime.datetime(2026, 7, 1, tzinfo=datetime.UTC)
        events = [{"user": ODD, "item": "f1", "time": when}, {"user": np.int64(7), "item": ODD, "time": when}]
        assert client.send(events) == 2
        for event in events:
            library.learn_one(**event)
        for each in (client, library):
            each.set_items([{"item": "f5", "hidden": True}, {"item": ODD, "title": "Odd", "vector": [1, 0.5]}])
            assert each.merge_users(7, "u4")
            assert each.delete_item("f6")
            assert each.delete_user("u5")
            assert not each.delete_user("u5")
            assert not each.delete_item("f6")
        for user in (ODD, "u4", "u5", 7):
            assert [(x.item, x.score, x.source) for x in client.recommend(user, 200)] == library.recommend(user, 200)
        assert rows(server.call("GET", "/v1/recommendations", user=ODD)) == library.recommend(ODD)
        assert [(x.item, x.score, x.source) for x in client.similar("f1", 5)] == library.similar("f1", 5)
        (best,) = client.recommend("u1", 1, details=True)
        assert best.details == library.item(best.item)
        assert client.explain("u1", best.item).sources == library.explain("u1", best.item).sources
        assert server.call("GET", "/v1/items", item=ODD) == {"item": ODD, "title": "Odd"}
        with pytest.raises(ServiceError, match="vectors have 3 numbers") as refusal:
            client.set_items([{"item": "f1", "vector": [1, 2, 3]}])
        assert refusal.value.status == 400


@pytest.mark.parametrize(
    "bad",
    [{"user": ""}, {"item": None}, {"item": "é" * 600}, {"user": 1.5}, {"user": True}, {"rating": 1e300},
     {"time": "soon"}, {"time": "nan"}, {"colour": "red"}, {"context": {"device": [1]}}, {"id": ""}],
)  # fmt: skip
def test_a_bad_batch_is_refused_whole_and_names_its_element(pair, bad):
    server, _ = pair
    before, good = server.stats()["events"], {"user": "newcomer", "item": "f1"}
    response = server.http.post("/v1/events", json=[good, good, good | bad])
    assert (response.status_code, server.stats()["events"]) == (400, before)
    assert "$[2]" in response.json()["error"]
    assert server.lists(["newcomer"]) == {"newcomer": server.lists(["nobody"])["nobody"]}


@pytest.mark.parametrize(
    ("request_line", "body", "status", "message"),
    [
        ("POST /v1/events", b"{", 400, "array"),
        ("POST /v1/events", b'[{"user": "\xff", "item": 1}]', 400, "UTF-8"),
        ("PUT /v1/items", b'[{"item": 1, "a": ' + b"[" * 100_000, 400, "$[0]"),
        ("PUT /v1/items", b'[{"item": "a"}, {"item": "b", "hidden": "perhaps"}]', 400, "$[1]"),
        ("PUT /v1/items", b'[{"item": "a"}, {"sku": "b"}]', 400, "$[1]"),
        ("POST /v1/events", json.dumps([{"user": 1, "item": 1}] * 10_001).encode(), 413, "10,000"),
        ("POST /v1/events", b" " * (9 << 20), 413, "8 MB"),
        ("POST /v1/events", [b" " * (1 << 20)] * 9, 413, "8 MB"),
        (
            "POST /v1/events",
            json.dumps([{"user": 1, "item": 1, "event": k} for k in range(10_000)]).encode(),
            400,
            "types",
        ),
        ("GET /v1/recommendations?n=1001", None, 400, "1000"),
        ("GET /v1/recommendations?usr=1", None, 400, "usr"),
        ("GET /v1/recommendations?user=a&user=b", None, 400, "twice"),
        ("GET /v1/recommendations?user=%ff", None, 400, "UTF-8"),
        ("GET /v1/recommendations?user=a&history=b", None, 400, "not both"),
        ("GET /v1/items?item=unheard", None, 404, "no item"),
        ("GET /v1/events", None, 405, "/docs"),
        ("GET /v2", None, 404, "/docs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_and_mistakes(pair, request_line, body, status, message):
    response = pair[0].http.request(*request_line.split(), content=body)
    assert response.status_code == status
    assert message in response.json()["error"]


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_each_route_takes_the_key_that_it_should(pair, route):
    def status(**headers):
        return httpx.request(route.method, pair[0].url + route.path, headers=headers, verify=False).status_code

    public = route.path in ("/healthz", "/readyz", "/docs", "/openapi.json")
    for header in ("", "Bearer", "Bearer wrong", f"Bearer {ADMIN}x", f"Basic {ADMIN}", ADMIN):
        assert status(authorization=header) == (200 if public else 401)
    guarded = route.method == "DELETE" or route.path.split("/")[-1] in (
        "export",
        "shadows",
        "experiment",
        "set-aside",
        "overview",
    )
    if route.path not in ("/v1/pack", "/dashboard"):
        assert (status(authorization=f"Bearer {APP}") == 403) == guarded


def test_metrics_count_requests_and_name_nobody(pair):
    server, _ = pair

    def samples():
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    server.lists(["u1"])
    before = samples()
    server.lists(["u1", "u2"])
    server.http.get("/secret-user")
    key, after = ("driftrec_requests_total", "/v1/recommendations", "200"), samples()
    assert after[key] == before[key] + 2
    assert after["driftrec_events_total",] == server.stats()["events"]
    assert "secret-user" not in str(after)


def test_the_pack_is_built_once_a_day(pair, tmp_path):
    server, _ = pair
    (tmp_path / "shop.pack").write_bytes(first := server.http.get("/v1/pack").content)
    assert Pack.load(tmp_path / "shop.pack").visitor().recommend(3)
    server.post([{"user": f"fan{k}", "item": item} for k in range(20) for item in ("new", "newer")])
    assert server.http.get("/v1/pack").content == first
    subprocess.run(["touch", "-t", "200001010000", server.folder / "shop.pack"], check=True)
    assert server.http.get("/v1/pack").content == first
    until(lambda: server.http.get("/v1/pack").content != first)


def test_schemathesis_finds_no_server_error(serve, clicks, tmp_path):
    server = serve()
    server.post(clicks)
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance,ignored_auth"
    line = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    line += [
        "-H",
        f"Authorization: Bearer {ADMIN}",
        "--seed",
        "0",
        "--max-examples",
        "25",
        "--phases",
        "coverage,fuzzing",
    ]
    line += [
        "--exclude-path",
        "/v1/pack",
        "--exclude-operation-id",
        "put_shadow",
    ]  # These compile, and have their own tests.
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert f"Tested: {len(ROUTES) - 3}" in done.stdout  # It leaves out /openapi.json too.
    assert server.stop() == 0
    assert [line for line in server.lines if '"error"' in line] == []


def test_defaults_are_safe(serve, command):
    server = serve(keys={})
    assert server.url.startswith("http://127.0.0.1:")
    assert server.http.get("/v1/stats").status_code == 401
    keys = [(server.folder / f"{role}.key").read_text() for role in ("admin", "app")]
    with Client(server.url, keys[1]) as client:
        client.send([{"user": "ana@example.org", "item": "a-private-item"}])
        client.recommend("ana@example.org")
        with pytest.raises(ServiceError, match="admin key"):
            client.delete_user("ana@example.org")
        with pytest.raises(ServiceError, match="no pack yet"):
            client.pack()
    assert {path.stat().st_mode & 0o077 for path in [server.folder, *server.folder.rglob("*")]} == {0}
    assert "Another server is using" in command("serve --data data --port 0", fails=True)
    assert "Cannot listen" in command(f"serve --data other --port {server.url.split(':')[-1]}", fails=True)
    assert server.stop() == 0
    with Client(server.start().url, keys[0]) as client:
        assert client.delete_user("ana@example.org")
    assert server.stop() == 0
    assert all(json.loads(line)["level"] for line in server.lines)
    assert not any(secret.strip() in "".join(server.lines) for secret in (*keys, "ana@example.org", "a-private-item"))


def test_overload_is_refused_and_nothing_refused_is_stored(serve):
    server = serve(model="isgd:iterations=300,factors=256", config="most_waiting = 1000")

    async def flood():
        async with httpx.AsyncClient(
            base_url=server.url, headers=server.http.headers, timeout=60, verify=False
        ) as http:
            batch = [{"user": k, "item": k} for k in range(400)]
            return await asyncio.gather(*(http.post("/v1/events", json=batch) for _ in range(40)))

    responses = asyncio.run(flood())
    statuses = [response.status_code for response in responses]
    assert set(statuses) == {200, 429}
    assert responses[statuses.index(429)].headers["retry-after"] == "1"
    assert server.stats()["events"] == 400 * statuses.count(200)


def test_a_request_that_is_cut_short_stores_nothing(pair):
    server, _ = pair
    before, body = server.stats()["events"], b'[{"user": "a", "item": "b"}]'
    with socket.create_connection(("127.0.0.1", int(server.url.split(":")[-1]))) as connection:
        head = f"POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {APP}\r\nContent-Length: {len(body) + 5}\r\n\r\n"
        connection.sendall(head.encode() + body)
    until(lambda: 'route="/v1/events",status="400"' in server.http.get("/metrics").text)
    assert server.stats()["events"] == before


def test_each_read_reflects_the_event_before_it(serve, clicks):
    server, stale = serve(), []
    server.post(clicks)

    def shopper(user):
        with Client(server.url, APP) as client:
            for _ in range(25):
                (best,) = client.recommend(user, 1)
                client.send([{"user": user, "item": best.item}])
                stale.append(best.item in [each.item for each in client.recommend(user, 200)])

    threads = [threading.Thread(target=shopper, args=[f"new{k}"]) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert stale == [False] * 100


def test_it_starts_from_a_log_or_a_model_file_and_only_once(serve, command, shop, tmp_path):
    shop.events.with_columns(item=shop.events["item"].str.slice(1).cast(int)).write_parquet(tmp_path / "clicks.parquet")
    library = Recommender("markov", repeats=True)
    library.learn_many(tmp_path / "clicks.parquet")
    library.save(tmp_path / "shop.driftrec")
    expected = {user: [(str(item), *rest) for item, *rest in library.recommend(user)] for user in ("u1", "u2")}
    logged = serve("--from", tmp_path / "clicks.parquet", "--repeats")
    saved = serve("--from", tmp_path / "shop.driftrec", folder="saved", model=None)
    assert logged.lists(expected) == saved.lists(expected) == expected
    assert saved.post([{"user": "u1", "item": "no integer"}]) == {"accepted": 1}
    logged.stop()
    assert logged.start().stats()["events"] == len(logged.exported()) == len(shop.events)
    logged.stop()
    assert "has model = markov, not isgd" in command("serve --data data -m isgd", fails=True)
    assert "No such file" in command("serve --data late --port 0 --from missing.csv", fails=True)
    assert serve(folder="late", model="popular").stats()["model"] == "popular"


def test_it_starts_from_several_exports(serve, shop, tmp_path):
    for name, table in {"clicks": shop.events, "items": shop.items}.items():
        table[:100].write_csv(tmp_path / f"{name}1.csv")
        table[100:].write_csv(tmp_path / f"{name}2.csv")
    items = ["--items", tmp_path / "items1.csv", "--items", tmp_path / "items2.csv"]
    server = serve("--from", *sorted(tmp_path.glob("clicks*")), *items)
    assert server.stats()["events"] == len(shop.events)
    assert all(server.call("GET", "/v1/items", item=item)["title"] for item in shop.items["item"].gather([0, -1]))


def test_it_takes_the_rules_that_train_does(serve):
    server = serve("--exclude-event", "purchase", "--exclude-days", "1")
    server.post([{"user": "ana", "item": kind, "event": kind, "time": 1e9} for kind in ("view", "purchase")])
    assert [item for item, *_ in server.lists(["ana"])["ana"]] == ["view"]
    assert len(server.lists(["ana"], time=1e9 + 90_000)["ana"]) == 2


@pytest.mark.xdist_group("user-knn")
def test_only_the_admin_is_told_of_other_users(serve, clicks):
    server = serve(model="user-knn")
    server.post(clicks)
    with Client(server.url, APP) as app, Client(server.url, ADMIN) as admin:
        (best,) = app.recommend("u1", 1)
        assert app.explain("u1", best.item).neighbours is None
        assert admin.explain("u1", best.item).neighbours


@pytest.mark.xdist_group("svd")
def test_a_batch_model_is_fitted_on_schedule_and_needs_its_ratings(serve, clicks):
    spec, rated = "svd:feedback=ratings,start=500", [click | {"rating": k % 5} for k, click in enumerate(clicks)]
    server, library = serve(model=spec), Recommender(spec)
    assert "$[1]" in server.http.post("/v1/events", json=[rated[0], clicks[0]]).json()["error"]
    server.post(rated)
    library.learn_many(rated)
    assert server.lists(["u1"])["u1"] == library.recommend("u1")


def test_the_commented_config_shows_the_defaults_and_valid_examples(tmp_path):
    text = (files(driftrec) / "serving" / "driftrec.toml").read_text()
    (tmp_path / "c.toml").write_text(
        "\n".join(line[1:] if line[:2] != "# " else line for line in text.splitlines()), "utf-8-sig"
    )
    config, plain = read_config(tmp_path / "c.toml"), Config()
    assert config.data == str(tmp_path / plain.data)
    for name in ("host", "port", "sample", "most_waiting", "storage"):
        assert getattr(config, name) == getattr(plain, name)
    assert config.kafka and config.redis and config.experiment and config.shadows
    assert read_config(tmp_path / "c.toml", port=1, rules={"min_rating": 2}).rules == config.rules | {"min_rating": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [("prot = 1", "prot"), ("port = 'x'", "`port`"), ("model = 'markof'", "markov"), ("rules.max_user = 5", "max_user"),
     ("[storage", "line 1|end of document"), ("shadows.main = 'markov'", "another name")],
)  # fmt: skip
def test_a_bad_config_names_its_fault(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(SettingError, match=message):
        read_config(tmp_path / "c.toml")
