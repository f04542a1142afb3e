import warnings

import pytest

from tests.serve.harness import TINY, running_server


@pytest.fixture(autouse=True)
def completions_are_tested_on_purpose():
    """The official client marks `completions.create` with this bare warning."""
    warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Its pool is small enough for a crowd to cause preemptions."""
    config = TINY | {"allocator": "radix", "num_blocks": 40, "max_num_seqs": 32}
    with running_server(tmp_path_factory.mktemp("server"), config) as started:
        yield started
        assert "Traceback" not in started.log.read_text()


@pytest.fixture(scope="session")
def client(server):
    with server.client() as opened:
        yield opened
