import json
import pickle
import random
import resource
import signal

import numpy as np
import pytest
import safetensors
from probes import everything
from safetensors.numpy import load_file, save_file

import driftrec
from driftrec import ModelFileError, Recommender
from driftrec.engine import model_file


@pytest.fixture
def saved(shop, tmp_path):
    recommender = Recommender("popular")
    recommender.learn_many(shop.events[:200])
    recommender.save(tmp_path / "m.driftrec")
    return tmp_path / "m.driftrec"


def parts(path):
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["driftrec"]), load_file(path)


def forge(path, header, arrays):
    """Write a file whose checksum is right, whatever it holds."""
    text = json.dumps(header)
    checksum = model_file._checksum(text, ((name, [arrays[name]]) for name in sorted(arrays)))
    save_file(arrays, path, {"driftrec": text, "checksum": checksum})


def test_any_cut_or_flipped_byte_is_noticed(saved):
    whole, draws = saved.read_bytes(), random.Random(0)
    for place in [0, 7, 8, len(whole) - 1, *draws.sample(range(len(whole)), 150)]:
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            saved.write_bytes(data)
            with pytest.raises(ModelFileError):
                driftrec.load(saved)


def test_foreign_and_missing_files(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps({"a": 1}))
    save_file({"weights": np.ones(3, np.float32)}, tmp_path / "other")
    for name, message in [
        ("pickle", "not a driftrec"),
        ("other", "not a driftrec"),
        ("none", "No such"),
        (".", "direc"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            driftrec.load(tmp_path / name)


@pytest.mark.parametrize("change", [{"format": model_file.FORMAT + 1}, {"model": "invented-later"}])
def test_a_newer_file_asks_for_an_upgrade(saved, change):
    header, arrays = parts(saved)
    forge(saved, header | change, arrays)
    with pytest.raises(ModelFileError, match="upgrade driftrec"):
        driftrec.load(saved)


def test_a_forged_file_is_refused_or_harmless(trained, shop, tmp_path):
    """Kernels check bounds under test, so one that a forgery led astray would raise IndexError."""
    path, draws, refused = tmp_path / "m", random.Random(1), 0
    trained.delete_user("u2")
    trained.save(path)
    header, arrays = parts(path)
    forge(path, header, arrays)
    assert everything(driftrec.load(path)) == everything(trained)
    names = [*header["numbers"], *arrays] * 3
    for name in names if len(names) < 500 else draws.sample(names, 150):
        value, numbers, changed = draws.choice([-1, -7, 0, 1, 37, 10**6, 2**31 - 1]), header["numbers"], arrays
        if name in numbers:
            numbers = numbers | {name: type(numbers[name])(value)}
        else:
            changed = arrays | {name: arrays[name].copy()}
            changed[name].flat[draws.randrange(arrays[name].size)] = np.array(value).astype(arrays[name].dtype)
        forge(path, header | {"numbers": numbers}, changed)
        try:
            loaded = driftrec.load(path)
        except ModelFileError:
            refused += 1
            continue
        loaded.recommend_many(["u1", "u3", "u4"], 200)
        loaded.learn_many(shop.events[:300])
        loaded.merge_users("u1", "u3")
        loaded.similar("f1", categories="oak")
    assert refused > 20


def test_a_full_disk_leaves_the_old_file(saved, shop):
    before, larger = saved.read_bytes(), Recommender("popular")
    larger.learn_many(shop.events)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(ModelFileError, match="unchanged"):
            larger.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
    larger.learn_one("ana", "sofa")


def test_an_interrupted_save_leaves_the_old_file(saved, monkeypatch):
    def interrupted(arrays, path, metadata):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(model_file, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Recommender("popular").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_permissions_and_links(saved):
    saved.chmod(0o640)
    link = saved.with_name("current")
    link.symlink_to(saved)
    Recommender("popular").save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o640
    assert driftrec.load(saved).info()["events"] == 0
