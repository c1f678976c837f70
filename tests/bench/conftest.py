import pytest

from tests.bench.figures import show


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Shows one fleet's runs at once, and plots them all at the end."""
    from tests.bench.plot import plot  # Only the benchmarks' environment has matplotlib.

    fleets = {}

    def add(title, runs):
        show(title, runs)
        fleets[title] = runs

    yield add
    if fleets:
        plot(fleets, path := tmp_path_factory.getbasetemp() / "performance.svg")
        print(f"\nThe plot is in {path}")
