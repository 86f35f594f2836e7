import pytest
from grid import Grid
from harness import Cli


@pytest.fixture
def berth(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    cli.close()


@pytest.fixture(scope="module")
def shared_berth(tmp_path_factory):
    """For a module whose tests share one daemon."""
    cli = Cli(tmp_path_factory.mktemp("shared"))
    yield cli
    cli.close()


@pytest.fixture
def grid(tmp_path):
    machines = Grid(tmp_path)
    yield machines
    machines.close()
