import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import driftrec
from driftrec.compiled import Axis, State, column, counter, kernel, routine
from driftrec.compiled.lanes import LANES, dots, store
from driftrec.compiled.random import Random


class Table(State):
    def __init__(self):
        self.rows = Axis()
        self.values = column(self.rows, np.int64, 3)
        self.total = counter(0.5)

    @kernel
    def append(self, value):
        if not self.rows.reserve(1):
            return False
        self.values[self.rows.size, 2] = value
        self.rows.size += 1
        self.total += value
        return True


@pytest.mark.parametrize("view_held", [False, True])
def test_growth_keeps_values_and_kernels_follow(view_held):
    table = Table()
    view = table.values if view_held else None
    for value in range(9000):
        while not table.append(value):
            table.make_room()
    assert table.values[:9000].tolist() == [[0, 0, value] for value in range(9000)]
    assert table.total == 0.5 + sum(range(9000))
    assert view is None or view[5, 2] == 5


@kernel
def products(matrix, rows, vector, out):
    store(out, 0, dots(matrix, None, 3, vector))
    store(out, LANES, dots(matrix, rows, 0, vector))


def test_dots_equal_numpy():
    random = np.random.default_rng(0)
    matrix, rows = random.normal(size=(40, 48)).astype(np.float32), random.integers(40, size=LANES, dtype=np.int32)
    out = np.zeros(2 * LANES, np.float32)
    products(matrix, rows, matrix[0], out)
    np.testing.assert_allclose(out, np.r_[matrix[3:19], matrix[rows]] @ matrix[0], atol=1e-4)


def test_normal_draws():
    values, other = np.zeros((2, 100_000), np.float32)
    Random(0, "a").fill_normal(values, len(values), 0.1)
    Random(1, "a").fill_normal(other, len(values), 0.1)
    assert abs(values.mean()) < 0.001
    assert values.std() == pytest.approx(0.1, rel=0.01)
    assert abs(np.corrcoef(values, other)[0, 1]) < 0.01


def test_a_class_that_is_defined_again_runs_its_new_code():
    def adder(amount):
        class Adder(State):
            @routine
            def add(self, value):
                return value + amount

            @kernel
            def twice(self, value):
                return self.add(self.add(value))

        return Adder()

    assert [adder(amount).twice(0) for amount in (1, 5)] == [2, 10]


# `note` is a routine, which `copy_marks` calls.
DRAW = """
from driftrec.compiled import Axis
from driftrec.compiled.random import Random
from driftrec.store.seen import Seen
seen = Seen(Axis(), Axis(), None)
seen.note(0, 7, 3, 0.0)
seen.copy_marks(0, 1)
print(seen.marks(1, 7), Random(0, "a").bits())
"""


def test_the_cache_notices_an_edit_in_another_file_and_may_be_incomplete_or_unwritable(tmp_path):
    shutil.copytree(Path(driftrec.__file__).parent, tmp_path / "driftrec")

    def draw(cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONPATH": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", DRAW], env=environment, capture_output=True, text=True, check=True)
        return done.stdout, "Compiling" in done.stderr

    first, compiled = draw(tmp_path / "cache")
    assert compiled
    assert draw(tmp_path / "cache") == (first, False)
    assert first.startswith("3 ")
    for path in (tmp_path / "cache").rglob("*Seen.note-*"):
        path.unlink()
    assert draw(tmp_path / "cache") == (first, True)
    assert draw(tmp_path / "cache") == (first, False)
    assert draw(os.devnull) == (first, True)
    words = tmp_path / "driftrec/compiled/words.py"
    words.write_text(words.read_text().replace("bits >> _SHIFTS[2]", "bits >> _SHIFTS[1]"))
    assert draw(tmp_path / "cache")[0] != first
