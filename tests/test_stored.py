"""What was stored in each format still opens, whole. tests/stored/make.py wrote the samples."""

import json
import tarfile
from pathlib import Path

import pytest

import driftrec
from benchmarks.servers import Server, until

STORED = Path(__file__).with_name("stored")


def unpacked(name, folder):
    with tarfile.open(STORED / name) as tar:
        tar.extractall(folder, filter="data")
    return folder


def alike(lists):
    """Another processor may round differently."""
    return [(item, pytest.approx(score, rel=1e-4), source) for item, score, source in lists]


def test_a_model_file_of_format_1(model, request, tmp_path_factory):
    folder, key = unpacked("models-1.tar.xz", tmp_path_factory.mktemp("models")), request.node.callspec.id
    loaded, held = driftrec.load(folder / f"{key}.driftrec"), json.loads((folder / f"{key}.json").read_text())
    assert loaded.model.name == model.name and held["info"].items() <= loaded.info().items()
    for user, (history, lists) in held["lists"].items():
        assert (loaded.history(user), list(map(tuple, loaded.recommend(user, 3)))) == (history, alike(lists))
    assert loaded.item("f1")["title"]
    loaded.learn_one("u1", "new")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xdist_group(group))
        for name, group in (("single", "serving"), ("sharded", "shards"))
    ],
)
def test_a_server_folder_of_format_1(name, request, tmp_path):
    if name == "sharded":
        request.getfixturevalue("isolated")
    held = json.loads((unpacked("folders-1.tar.xz", tmp_path) / f"{name}.json").read_text())
    with Server(tmp_path / name, config="storage.retention_days = 1e6") as server:
        assert server.lists(held["lists"], n=3) == {user: alike(lists) for user, lists in held["lists"].items()}
        assert (server.exported(), server.stats()["users"]) == (held["events"], held["users"])
        assert server.post([held["events"][0]]) == {"accepted": 0, "duplicates": 1}
        until(lambda: not server.stats()["erasures_pending"])
        assert server.stop() == 0
