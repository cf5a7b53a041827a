"""Writes samples of the current formats: `python tests/stored/make.py`. A released format's are never written again."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1])]

from conftest import SPECS  # noqa: E402

import driftrec  # noqa: E402
from benchmarks.servers import Server, loopback_only  # noqa: E402
from driftrec.engine import model_file  # noqa: E402
from driftrec.serving import log  # noqa: E402

SHOP = driftrec.simulate_shop(200, users=12, items=24)
USERS = ["u1", "u2", "u3"]


def models(folder):
    for key, text in SPECS.items():
        model = driftrec.Recommender(driftrec.models.parse_spec(text, start=150))
        model.set_items(SHOP.items)
        model.learn_many(SHOP.events)
        model.save(folder / f"{key}.driftrec")
        held = {
            "info": model.info(),
            "lists": {user: [model.history(user), model.recommend(user, 3)] for user in USERS},
        }
        (folder / f"{key}.json").write_text(json.dumps(held))


def folders(folder):
    """Each is killed, so that its log has every kind of entry beyond its snapshots."""
    for name, options in (("single", ["--shadow", "markov"]), ("sharded", ["--shards", 2])):
        with loopback_only(), Server(folder / name, *options, config="storage.erasure_delay = 30") as server:
            server.call("PUT", "/v1/items", SHOP.items.to_dicts())
            server.post([event | {"id": k} for k, event in enumerate(SHOP.events.to_dicts())])
            for source in ("u4", "u5", "u6", "u7"):
                server.call("POST", "/v1/users/merge", {"source": source, "target": "u1"})
            server.call("DELETE", "/v1/users", user="u8")
            held = {"lists": server.lists(USERS, n=3), "events": server.exported(), "users": server.stats()["users"]}
        (folder / f"{name}.json").write_text(json.dumps(held))
        (folder / f"{name}.toml").unlink()


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


for name, fill in ((f"models-{model_file.FORMAT}", models), (f"folders-{log.FORMAT}", folders)):
    with tempfile.TemporaryDirectory() as made:
        fill(Path(made))
        with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as tar:
            tar.add(made, ".", filter=anonymous)
