import contextlib

import pytest

from benchmarks.servers import Server


@pytest.fixture
def serve(tmp_path):
    """Starts servers, by default of `markov`, and kills any that are left."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, folder="data", model="markov", **options):
            chosen = ["-m", model] if model else []
            return stack.enter_context(Server(tmp_path / folder, *chosen, *arguments, **options))

        yield start


@pytest.fixture(scope="session")
def clicks(shop):
    return shop.events.to_dicts()
