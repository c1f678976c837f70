import pytest

from tests.standalone.bench import Bench


@pytest.fixture
def bench(tmp_path):
    """Makes a replica. Keywords are options in [DEFAULT]; all replicas of a test share one database."""
    made = []

    def make(*layers, **options):
        made.append(Bench(tmp_path, *layers, {"DEFAULT": options}, name=f"replica{len(made)}"))
        return made[-1]

    yield make
    for each in made:
        each.engine.dispose()
