import numpy as np
import polars as pl
import pytest

from driftrec import InputError
from driftrec.private import plot_map, plot_posterior
from driftrec.private.study import follow, functional_shopper, paper_pack

pytestmark = pytest.mark.xdist_group("mixture")


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_posterior_is_drawn_line_by_line_with_names_as_plain_text(tmp_path):
    figure = plot_posterior([{"_a": 0.5, r"$\nonsense$": 0.5}, {"_a": 0.9, r"$\nonsense$": 0.1}], r"$\nor this$")
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0.5, 0.9], [0.5, 0.1]]
    assert legend_of(figure) == ["_a", r"$\nonsense$"]
    figure.savefig(tmp_path / "a.png")
    many = plot_posterior([{str(k): k / 190 for k in range(20)}])
    assert legend_of(many) == [*map(str, range(12, 20)), "12 others"]
    assert sum(line.get_ydata()[0] for line in many.axes[0].lines) == pytest.approx(1)
    with pytest.raises(InputError):
        plot_posterior([])


def test_a_map_has_the_paths_in_order():
    points = pl.DataFrame({"item": ["1", "2", "3"], "x": [0.0, 1, 2], "y": [5.0, 6, 7]})
    figure = plot_map(points, viewed=[3, "unknown", 1], recommended=["2"])
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines[1:]] == [[[2, 7], [0, 5]], [[1, 6]]]
    assert legend_of(figure) == ["item", "viewed", "recommended"]


def test_the_papers_shoppers_behave_as_it_says():
    random = np.random.default_rng(0)
    pack = paper_pack(random)
    functional = [functional_shopper(pack, random) for _ in range(30)]
    wandering = [follow(pack, random.choice(pack.items, 100).tolist(), random) for _ in range(30)]
    at_four, at_the_end = ([trip.posteriors[k]["functional"] for trip in functional] for k in (4, 49))
    assert np.median([at_four, at_the_end], axis=1) == pytest.approx([0.8, 0.8], abs=0.05)
    assert np.median([trip.posteriors[4]["functional"] for trip in wandering]) < 0.05
