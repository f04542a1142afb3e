import pytest

from cupyengine.testing import checks


@pytest.mark.parametrize("check", checks(only="conv1d/unrolled"), ids=str)
def test_unrolled(check):
    check()
