"""Files as people really save them give the clean file's result, or an error that names the cause."""

import gzip
import io
import json
import sys
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from driftrec import DriftrecError, InputError, read_events, read_items
from driftrec.events import files

HEADER = ["user", "item", "rating", "time"]
ROWS = [("zoë", "007", 4.5, 1_711_360_800), ("bo", "12", 3.0, 1_711_450_800), ("zoë", "a/b", 5.0, 1_711_540_800)]
CLEAN = "user,item,rating,time\nzoë,007,4.5,1711360800\nbo,12,3,1711450800\nzoë,a/b,5,1711540800\n"
PACKED = gzip.compress(CLEAN.encode(), mtime=0)  # With the time in it, workers would name its tests differently.
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


@pytest.fixture
def write(tmp_path):
    def write(content, name="clicks.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def workbook():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        book.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        sheet, dated = book.add_worksheet(), book.add_format({"num_format": "dd/mm/yyyy"})
        sheet.write(0, 0, "Clicks")
        sheet.write_row(2, 1, HEADER)
        for k, (user, item, rating, time) in enumerate(ROWS, 3):
            sheet.write_row(k, 1, [user, 12 if item == "12" else item, rating])
            sheet.write_datetime(k, 4, datetime.fromtimestamp(time, UTC).replace(tzinfo=None), dated)
    return data.getvalue()


def parquet():
    data = io.BytesIO()
    pl.DataFrame(RECORDS).write_parquet(data)
    return data.getvalue()


BODY = CLEAN.partition("\n")[2]
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": PACKED,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n", 2) + "  \n,,,\n",
    "title rows": 'Clicks, by "user"\nsep=,\n\n' + CLEAN,
    "padding": CLEAN.replace(",", " , "),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "spaced quotes": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "inch marks": CLEAN.replace("time\n", "time,note\n").replace("00\n", '00,pizza 12"\n'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "concatenated": CLEAN.replace("\nbo", "\nuser,item,rating,time\nbo"),
    "unsorted": "\n".join([CLEAN.splitlines()[k] for k in (0, 3, 1, 2)]),
    "u.data": BODY.replace(",", "\t"),
    "ratings.dat": BODY.replace(",", "::"),
    "json lines": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "json array": json.dumps(RECORDS, indent=1),
    "parquet": parquet(),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(write, form):
    assert read_events(write(FORMS[form], "any name [1]")).table[HEADER].rows() == ROWS


@pytest.mark.parametrize(
    "table",
    [pl.DataFrame(RECORDS), pl.LazyFrame(RECORDS), pd.DataFrame(RECORDS), pd.DataFrame(RECORDS).convert_dtypes(),
     pd.DataFrame(RECORDS).astype({"user": "category", "item": object}), pa.Table.from_pylist(RECORDS), RECORDS,
     pd.DataFrame(RECORDS).assign(time=lambda d: pd.to_datetime(d.time, unit="s", utc=True).dt.tz_convert("Japan"))],
)  # fmt: skip
def test_every_table_reads_as_the_clean_file(table):
    assert read_events(table).table[HEADER].rows() == ROWS


def test_several_files_patterns_and_standard_input(write, tmp_path, monkeypatch):
    late = write(CLEAN.replace("zoë,007,4.5,1711360800\n", ""), "a.csv")
    early = write('{"userId": "zoë", "movieId": "007", "rating": 4.5, "timestamp": "2024-03-25T10:00:00Z"}', "b.jsonl")
    assert (
        read_events([late, early, late]).table[HEADER].rows()
        == read_events(tmp_path / "?.*").table[HEADER].rows()
        == ROWS
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PACKED)))
    assert read_events("-").table[HEADER].rows() == ROWS


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("userId,movieId,timestamp", "userId,movieId,timestamp"),
        ("timestamp,visitorid,itemid", "visitorid,itemid,timestamp"),
        ("StockCode,InvoiceDate,Customer ID", "Customer ID,StockCode,InvoiceDate"),
        ("user_id:token,item_id:token,timestamp:float", "user_id:token,item_id:token,timestamp:float"),
        (" ITEM-ID , Session ID ,created_at", "Session ID,ITEM-ID,created_at"),
        ("product,product_id,customer,birth_date,order_date", "customer,product_id,order_date"),
    ],
)
def test_columns_are_found(write, header, expected):
    columns = read_events(write(f"{header}\n{','.join('1' * len(header.split(',')))}")).columns
    assert [columns[role] for role in ("user", "item", "time")] == expected.split(",")


def test_columns_can_be_chosen(write):
    path = write("who,what,time\nana,sofa,soon\n")
    assert read_events(path, user="Who", item="what", time=False).table.rows() == [("ana", "sofa")]
    assert read_events(write("ana,sofa\nbo,bed"), user="2", item="1").table.rows() == [("sofa", "ana"), ("bed", "bo")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,order_date,ship_date\na,b,1,2", 'both "order_date" and "ship_date" look like the time.*--time'),
        ("user_id,visitor_id,item\na,b,c", '"user_id" and "visitor_id".*--user'),
        ("who,item\na,b", 'none of the columns "who", "item" looks like the user'),
        ("1,2\n3,4", "position"),
        ("", "empty"),
        ("user,item\n", "no usable rows"),
        ("user,item\n,a\n,b\n", "no usable rows.*2 with no user"),
        ('user,item,note,rating\n\na,b,"two\nlines",1\na,b,,good\n', 'clicks.csv, line 5, column "rating": "good"'),
        ("user,item,rating\na,b,NaN", '"NaN" is not a finite'),
        ('user,item,rating\na,b,"1,200"', '"1,200" is not'),
        ("user,item\na,b\nc,\n", 'line 3, column "item": an empty value'),
        ("user,item,time\na,b,2024-01-01\na,b,5\na,b,2024-01-02", 'line 3, column "time": "5"'),
        ("user,item,time\na,b,2024-02-30", '"2024-02-30" is not a time'),
        ("user,title,item\na,Big, red sofa,b\n", "line 2: there are more values than columns"),
        ('user,item\na,b\na,"open\nc,d\n', "line 3: a quote opens"),
        ("user,item\na,1.23457E+11", "spreadsheet has rounded"),
        ("user,item,time\na,b,01/02/2024\na,b,03/02/2024", "day or the month first.*--time-format"),
        ("user,item,time\na,b,13/02/2024\na,b,02/13/2024", "some dates have the day first"),
        ('{"user": 1, "item": 2}\n{"user": 1, "item"\n', "line 2: this is not a JSON object"),
        (PACKED[:-9], "cut short"),
        (parquet()[:-9], "Cannot read"),
        (workbook()[:-99], "cut short"),
        (b"\x81\x8d\xff\x00", "--encoding"),
    ],
)
def test_the_error_names_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_events(write(content))


def test_a_missing_file_and_one_past_the_limit(write, monkeypatch):
    with pytest.raises(InputError, match=r"nowhere\.csv: No such file"):
        read_events("nowhere.csv")
    monkeypatch.setattr(files, "LARGEST_WHOLE", 1000)
    with pytest.raises(InputError, match="has to be read whole"):
        read_events(write(gzip.compress(json.dumps(RECORDS * 100).encode())))


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ("1711360800", {}), ("1711360800000", {}), ("1711360800000000000", {}), ("1.7113608e9", {}),
        ("20240325100000", {}), ("2024-03-25 10:00:00", {}), ("2024-03-25T10:00", {}), ("2024-03-25T10:00:00.000Z", {}),
        ("2024-03-25T12:00:00+02:00", {}), ("2024-03-25 05:30:00 -0430", {}), ("2024-03-25 10:00:00 UTC", {}),
        ("25/03/2024 10:00", {}), ("3/25/24 10:00 AM", {}), ("25.03.2024 10:00:00", {}), ("2024/03/25 10:00", {}),
        ("25 Mar 2024 10:00", {}), ('"March 25, 2024 10:00"', {}), ('"Mon, 25 Mar 2024 10:00:00 GMT"', {}),
        ("25/03/24 10:00", {"time_format": "day-first"}), ("10h00 2024.085", {"time_format": "%Hh%M %Y.%j"}),
    ],
)  # fmt: skip
def test_times(write, written, options):
    assert read_events(write(f"user,item,time\na,b,{written}"), **options).table["time"].to_list() == [1_711_360_800]


def test_dates_and_times_of_day_in_other_shapes(write):
    for content in ("user,item,Date,Time\na,b,2024-03-25,10:00:00", "user,item,date\na,b,45376.4166666667"):
        assert read_events(write(content)).table["time"].to_list() == [1_711_360_800]


def test_one_date_settles_the_order_for_all_files(write):
    paths = [write(f"user,item,time\na,{k},{date}", f"{k}.csv") for k, date in enumerate(["01/02/2024", "01/13/2024"])]
    assert read_events(paths).table["item"].to_list() == ["0", "1"]


def test_ties_keep_the_order_of_the_file(write):
    content = "user,item,time\n" + "".join(f"a,{k},{k % 2}\n" for k in range(500))
    assert read_events(write(content)).table["item"].cast(int).to_list() == [*range(0, 500, 2), *range(1, 500, 2)]


def test_a_shop_export(write, caplog):
    content = "InvoiceNo,StockCode,Quantity,CustomerID\n1,85123A,6,17850.0\n2,22.0,1,\nC3,21,-1,17850.0\n4,1.0,2,9.0\n"
    events = read_events(write(content))
    assert events.table.rows() == [("17850", "85123A", "1"), ("9", "1.0", "4")]
    assert events.skipped == {"no user": 1, "returns": 1}
    assert "1 with no user; 1 with a quantity of 0 or less" in caplog.text
    assert read_events(pd.DataFrame({"user": [17850.0], "item": [1.0]})).table.rows() == [(17850, 1)]


def test_ids_floated_with_a_decimal_comma(write):
    assert read_events(write("user;item\n17850,0;5,00\n")).table.rows() == [("17850", "5")]


def test_ids_that_only_look_like_numbers_are_kept(write):
    odd = ["1.0", "1.10", "2.0", "3.0", "NULL", "123456789012345678901234567890"]
    assert read_events(write("user,item\n" + "".join(f"a,{item}\n" for item in odd))).table["item"].to_list() == odd


def test_bad_rows_can_be_skipped(write):
    events = read_events(write(CLEAN + "a,b,c,1\na,,1,1\na,b,1,never\na,b,1,1,1\n"), skip_bad_rows=True)
    assert (events.table[HEADER].rows(), events.skipped) == (ROWS, {"unreadable": 4})


def test_a_null_like_user_with_many_rows_raises_a_question(write):
    def log(suspect, every):
        return write("user,item\n" + "".join(f"{suspect if k % every == 0 else 1 + k % 40},a\n" for k in range(2000)))

    for suspect, every in (("NULL", 50), ("0", 4)):
        with pytest.raises(InputError, match=f'--guest "{suspect}"'):
            read_events(log(suspect, every))
    assert read_events(log("NULL", 50), guests=["NULL"]).skipped == {"no user": 40}
    assert len(read_events(log("NULL", 50), guests=[])) == len(read_events(log("NULL", 200))) == 2000
    assert len(read_events(log("0", 41))) == 2000


def test_values_that_no_column_can_hold_are_refused():
    with pytest.raises(InputError, match="not valid Unicode"):
        read_events({"user": ["\ud800"], "item": ["a"]})
    for row in ({"category": {"room": 1}}, {"vector": [[1.0], [2.0]]}):
        with pytest.raises(InputError, match="flat list"):
            read_items([{"item": "a"} | row])


def test_an_export_of_orders_gives_titles_and_names_no_customer(write):
    rows = "InvoiceNo,StockCode,Description,CustomerID,Price\n1,a,Sofa,ana,5\n1,b,Lamp,ana,2\n"
    assert list(read_items(write(rows + "2,a,,bo,6\n")).rows()) == [
        {"item": "a", "title": "Sofa", "Price": "6"},
        {"item": "b", "title": "Lamp", "Price": "2"},
    ]
    assert "CustomerID" not in next(read_items(write(rows)).rows())
    assert next(read_items(write("sku,user_id\na,seller\nb,seller\n")).rows())["user_id"] == "seller"


def test_catalogues(write):
    movies = write('0002844::Fantômas: "À l\'ombre"::Crime|Drama\n9::Old::\n'.encode("cp1252"))
    assert list(read_items(movies).rows()) == [
        {"item": "0002844", "title": 'Fantômas: "À l\'ombre"', "category": ["Crime", "Drama"]},
        {"item": "9", "title": "Old", "category": None},
    ]
    shop = write("Products\nSKU;Name;Hidden;Price\na;Sofa;yes;9\nb;;;\n")
    assert list(read_items(shop).rows()) == [
        {"item": "a", "title": "Sofa", "hidden": True, "Price": "9"},
        {"item": "b", "title": None, "hidden": False, "Price": None},
    ]
    vectors = read_items(write('item,embedding\na,"[1, -2e-1]"\nb,\nc,3 4\n')).vectors()
    assert [(rows.tolist(), matrix.tolist()) for rows, matrix in vectors] == [([0, 2], [[1, -0.2], [3, 4]])]
    with pytest.raises(InputError, match="not a list of finite numbers"):
        read_items(write("item,vector\na,1 nan"))
    with pytest.raises(InputError, match='line 2, column "hidden": "maybe"'):
        read_items(write("item,hidden\na,maybe"))


@pytest.mark.parametrize("form", ["clean", "quoted", "ratings.dat", "json lines", "json array", "gzip"])
@given(edits=st.lists(st.tuples(st.integers(0, 200), st.sampled_from([*b',"\n\0:{}[]-e.9 \xff'])), max_size=6))
def test_a_mangled_file_is_read_or_refused(tmp_path_factory, form, edits):
    data = bytearray(FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode())
    for place, byte in edits:
        data[place % len(data)] = byte
    path = tmp_path_factory.getbasetemp() / "mangled"
    path.write_bytes(data)
    try:
        table = read_events(path).table
    except DriftrecError as error:
        assert "mangled" in str(error)
    else:
        assert table["user"].null_count() == table["item"].null_count() == 0
