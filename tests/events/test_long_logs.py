"""A log that is read in blocks and kept on disk gives what it gives in one piece."""

import contextlib
import gzip
import json
import random
import tempfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import flattened, ids

from driftrec import InputError, Recommender, evaluate, follow, read_events, read_items
from driftrec.events import spool, texts


@contextlib.contextmanager
def in_blocks(block=2000, rows=256):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(texts, "BLOCK", block)
        patch.setattr(spool, "PART_ROWS", rows)
        patch.setattr(spool, "IN_MEMORY", 0)
        yield


def both_ways(work):
    whole = work()
    with in_blocks():
        return whole, work()


def read(path, **options):
    try:
        events = read_events(path, **options)
    except InputError as error:
        return str(error).partition(" So are")[0]
    return events.table.rows(), events.columns, events.skipped, events.summary()


def lines(row, header="user,item,time", count=600):
    return "\n".join([header, *map(row, range(count))]) + "\n"


PLAIN = lines(lambda k: f"u{k % 37},item-with-a-long-id-{k % 91},{k * 7919 % 50}")
LATE_ACCENT = PLAIN + "zoë,é,3\n"
RECORDS = [{"user": k % 9, "item": k % 31} | ({"rating": 4} if k > 550 else {}) for k in range(600)]
# In most of these, the last rows decide how the first are read.
FILES = {
    "unsorted, with ties": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "blank lines": PLAIN.replace("\n", "\n\n\n") + "u,i,never",
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "utf-8": lines(lambda k: f"ユーザー{k % 37},商品{k % 91},{k}"),
    "windows-1252": LATE_ACCENT.encode("cp1252"),
    "utf-16": LATE_ACCENT.encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + LATE_ACCENT).encode("utf-16-be"),
    "ids that start as zlib does": lines(lambda k: f"x^{k},i,{k}"),
    "cells of several lines": lines(lambda k: f'u{k},i,"a\n""b""\n\nc",{k}', "user,item,note,time"),
    "a bad row after them": lines(lambda k: f'u{k},i,"a\nb",{k}', "user,item,note,time") + "u,i,n,never",
    "a long row after them": lines(lambda k: f'u{k},i,"a\nb",{k}', "user,item,note,time") + "u,i,n,1,2",
    "a quote left open": PLAIN + 'u,"i,1\n' + PLAIN,
    "floated ids": lines(lambda k: f"{k}.0,i,{k}") + "A7,i,1\n",
    "decimal ids": lines(lambda k: f"{k}.0,i,{k}") + "1.5,i,1\n",
    "few floated among text": lines(lambda k: f"A{k},i,{k}") + "1.0,i,1\n" * 400,
    "month first": lines(lambda k: f"u,i{k},{1 + k % 12}/{1 + k % 11}/2024") + "u,i,01/13/2024\n",
    "either first": lines(lambda k: f"u,i{k},{1 + k % 12}/{1 + k % 11}/2024"),
    "packed dates": lines(lambda k: f"u,i{k},{20240101 + k % 28}"),
    "a counter that starts like them": lines(lambda k: f"u,i{k},{20240101 + k % 28}") + "u,i,20240199\nu,i,20240201\n",
    "a counter that starts like days": lines(lambda k: f"u,i{k},{40000.5 + k}") + "u,i,80000\n",
    "days": lines(lambda k: f"u,i{k},{40000 + k}") + "u,i,40000.5\nu,i,41000\n",
    "small numbers after dates": lines(lambda k: f"u,i{k},2024-01-01") + "u,i,5\n" * 500,
    "guests at the end": lines(lambda k: f"u{k % 50},i,{k}", count=1500) + "NULL,i,1\n" * 20,
    "a block of guests": lines(lambda k: f"{k if k < 30 else ''},some-item,{k}"),
    "a late key": "\n".join(map(json.dumps, RECORDS)),
    "a broken record": "\n".join(map(json.dumps, RECORDS)) + "\n\n{",
    "an array": json.dumps(RECORDS),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_alike(tmp_path, name):
    (path := tmp_path / "log").write_bytes(FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode())
    for options in ({}, {"skip_bad_rows": True}):
        whole, parts = both_ways(lambda options=options: read(path, **options))
        assert whole == parts


def test_several_files_and_a_catalogue_read_alike(tmp_path, shop):
    shop.events[1000:].with_columns(user=pl.col("user").str.slice(1).cast(int)).write_parquet(tmp_path / "a.log")
    shop.events[:1000].drop("event").write_csv(tmp_path / "b.log")
    whole, parts = both_ways(lambda: read(tmp_path / "*.log"))
    assert whole == parts and len(whole[0]) == len(shop.events)
    (tmp_path / "items").write_text(lines(lambda k: f"{k}.0,A title", "item,title") + "1.5,Another")
    whole, parts = both_ways(lambda: list(read_items(tmp_path / "items").rows()))
    assert whole == parts and whole[0]["item"] == "0.0"


@given(keys=st.lists(st.integers(0, 6), min_size=1, max_size=60), rows=st.integers(1, 9))
def test_sorting_is_stable_and_parts_stay_small(keys, rows):
    table = pl.DataFrame({"key": keys}).with_row_index()
    with in_blocks(rows=rows):
        found = spool.Spool.of(table.iter_slices(7)).sorted_by("key")
        assert found[:].rows() == sorted(table.rows(), key=lambda row: row[1])
        assert max(part.rows for part in found._parts) <= max(rows, 7)
        wanted = np.array(random.Random(rows).choices(range(len(keys)), k=20))
        assert found.take(wanted).equals(found[:][wanted])
        assert found.cut(slice(3, -2))[:].equals(found[:][3:-2])


@pytest.fixture
def clicks(shop, tmp_path):
    """Out of order, with many events to a second."""
    shop.events.with_columns(pl.col("time") // 10**6).reverse().write_csv(tmp_path / "clicks.csv")
    return tmp_path / "clicks.csv"


@pytest.mark.xdist_group("markov")
def test_training_and_resuming_give_one_model(clicks, shop):
    def lists():
        recommender, log = Recommender("markov"), read_events(clicks)
        counts = recommender.learn_many(log[:1700]), recommender.learn_many(clicks, skip_learned=True)
        return counts, [ids(recommender.recommend(user)) for user in recommender.users()]

    whole, parts = both_ways(lists)
    assert whole == parts and whole[0] == (1700, 1300)


@pytest.mark.xdist_group("markov")
@pytest.mark.parametrize(
    "options",
    [{}, {"delay": 300}, {"shuffle_ties": True}, *({"protocol": p} for p in ("temporal", "leave-one-out", "holdout"))],
    ids=str,
)
def test_an_evaluation_gives_the_same_report(clicks, shop, options):
    def report():
        found = evaluate(clicks, "markov", [10, 3], items=shop.items[:90], exposure=True, **options)
        steps = [each.scored for each in follow(clicks, [], every=500, **options)]
        return flattened([found.to_dict(), found.samples(), found.ranks().rows(), found.plan.fingerprint, steps])

    whole, parts = both_ways(report)
    assert parts == [pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf for leaf in whole]


def test_limits_and_a_temporary_folder_that_fails(tmp_path, clicks, monkeypatch):
    monkeypatch.setattr(texts, "LONGEST_ROW", 5000)
    (tmp_path / "one line").write_text("user,item," * 2000)
    with in_blocks():
        with pytest.raises(InputError, match="a line of over"):
            read_events(tmp_path / "one line")
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
        with pytest.raises(InputError, match="Set TMPDIR"):
            read_events(clicks)
