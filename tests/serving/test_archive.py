import io

import polars as pl
import pytest

from driftrec.serving.archive import Archive
from driftrec.serving.changes import Entry, Stock
from driftrec.serving.requests import Event, Merge

CHANGES = [Stock([{"item": "a"}]), [Event(user="ana", item="a")], Merge(source="guest", target="ana")]
ENTRIES = [Entry.of(position, 1.0, change) for position, change in enumerate(CHANGES, 1)]
USES = {
    "read": lambda archive: [entry.change() for entry in archive.read(0, 10)[0]],
    "everything": lambda archive: [entry.change() for entry in archive.everything()],
    "merges": lambda archive: [entry.change() for entry in archive.merges()],
    "scrub": lambda archive: archive.scrub({"ana": 3}),
    "drop": lambda archive: archive.drop(archive.files()),
    "expired": lambda archive: archive.expired(3, 2.0, 10),
}


def foreign(_):
    pl.DataFrame({"position": ["first"]}).write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def archive(tmp_path):
    made = Archive(tmp_path)
    made.add(ENTRIES)
    return made


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-100], foreign], ids=["empty", "cut", "foreign"]
)
def test_a_damaged_file_is_named_and_left_as_it_is(archive, use, damage):
    (path,) = archive.files()
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(OSError, match=f"{path.name} is damaged"):
        USES[use](archive)
    assert path.read_bytes() == content


@pytest.mark.parametrize("use", [name for name in USES if name != "expired"])
def test_a_damaged_entry_is_a_failure_of_the_disk(archive, use):
    archive.add([entry._replace(body=entry.body[:-1]) for entry in ENTRIES])
    with pytest.raises(OSError, match="of the log is damaged"):
        USES[use](archive)


@pytest.mark.parametrize("use", USES)
def test_a_file_that_is_emptied_during_a_scan_does_not_reach_polars(archive, use, tmp_path_factory, monkeypatch):
    (path,), scan = archive.files(), pl.scan_parquet
    twin = Archive(tmp_path_factory.mktemp("twin"))
    twin.add(ENTRIES)
    expected = repr(USES[use](twin)).replace(str(twin.folder), str(archive.folder))

    def emptying(*arguments, **keywords):
        path.write_bytes(b"")
        return scan(*arguments, **keywords)

    monkeypatch.setattr(pl, "scan_parquet", emptying)
    assert repr(USES[use](archive)) == expected
