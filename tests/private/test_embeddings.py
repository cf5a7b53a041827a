"""Those with networks run where their extras are installed, and download small models."""

import sys

import numpy as np
import pytest
from PIL import Image

from driftrec import DriftrecError, InputError, SettingError
from driftrec.private import build_pack, embed_images, embed_texts
from driftrec.private.embeddings import read_picture

SMALL = "timm/resnet18.a1_in1k"


def test_pictures_are_upright_and_on_white(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGBA", (4, 2), (0, 0, 0, 0)).save(tmp_path / "a.png", exif=turned)
    picture = read_picture(tmp_path / "a.png")
    assert (picture.size, picture.getpixel((0, 0))) == ((2, 4), (255, 255, 255))
    (tmp_path / "b.jpg").write_text("<html>")
    with pytest.raises(InputError, match="not an image"):
        read_picture(tmp_path / "b.jpg")


def test_a_missing_extra_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(DriftrecError, match=r'pip install "\.\[text\]"'):
        embed_texts(["sofa"])


def test_an_items_images_are_averaged(tmp_path):
    pytest.importorskip("timm")
    red, blue = tmp_path / "red.png", tmp_path / "blue.png"
    for path in (red, blue):
        Image.new("RGB", (64, 48), path.stem).save(path)
    vectors = embed_images([red, [blue], [red, blue]], SMALL)
    assert np.abs(vectors[0] - vectors[1]).max() > 0.1
    assert vectors[2] == pytest.approx(vectors[:2].mean(axis=0), abs=1e-3)
    (tmp_path / "items.csv").write_text("item,photo\na,red.png\nb,blue.png\nc,red.png|red.png\nd,\n")
    visitor = build_pack(items=tmp_path / "items.csv", images="photo", image_model=SMALL).visitor()
    assert visitor.transition_matrix("a")[0, 3] < 0.05
    with pytest.raises(SettingError, match="Cannot load"):
        embed_images([red], "no_such_network")


def test_titles_lie_by_their_meaning():
    pytest.importorskip("onnxruntime")
    vectors = embed_texts(["leather couch", "frying pan", "a sofa for three people, in grey wool", "saucepan with lid"])
    assert np.argsort(-vectors @ vectors.T, axis=1)[:, 1].tolist() == [2, 3, 0, 1]
