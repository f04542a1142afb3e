import pytest

from tests.lab.bench.stand_ins import shrink_ceilings


@pytest.fixture(autouse=True)
def small_ceilings(monkeypatch):
    shrink_ceilings(monkeypatch)
