"""A static storefront for a pack."""

import base64
import io
import json
import logging
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from driftrec.engine.atomic import replacing
from driftrec.errors import InputError, PackError
from driftrec.private.embeddings import File, read_picture
from driftrec.private.pack import Pack

log = logging.getLogger("driftrec")

PACK = "shop.pack"
THUMBNAIL = 160  # pixels
MOST_PICTURES = 2000


def check_folder(folder: Path) -> None:
    """Only an earlier storefront is written over."""
    ours = {page.name for page in (files(__package__) / "web").iterdir()} | {"pictures.json"}
    if folder.is_file() or (not (folder / "storefront.js").exists() and any((folder / name).exists() for name in ours)):
        raise InputError(f"{folder} holds files that the storefront would replace. Choose a new folder.")


def write_site(pack: Pack, folder: str | os.PathLike[str], images: Mapping[str, Sequence[File]] | None = None) -> None:
    """Write the pack, the browser client and pages that use them, for any web server to serve.

    Each item's first image is shown. All are loaded with the page, since a request for one would tell of a visitor.
    """
    folder, images = Path(folder), images or {}
    check_folder(folder)
    if len(images) > MOST_PICTURES:
        log.warning("The storefront shows pictures for the first %s items.", f"{MOST_PICTURES:,}")
    pictures = [[item, _thumbnail(images[item][0])] for item in list(images)[:MOST_PICTURES]]
    pages = {page.name: page.read_bytes() for page in (files(__package__) / "web").iterdir()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (pages | {"pictures.json": json.dumps(pictures).encode()}).items():
            with replacing(folder / name) as draft:
                draft.write_bytes(content)
    except OSError as error:
        raise PackError(f"Cannot write the site to {folder}: {error.strerror}.") from None
    pack.save(folder / PACK)


def _thumbnail(path: File) -> str:
    picture, encoded = read_picture(path), io.BytesIO()
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(encoded, "WEBP", quality=70)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"
