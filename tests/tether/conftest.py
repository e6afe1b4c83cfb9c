import pytest
from tests.tether.owner import Tether


@pytest.fixture
async def fresh(duo):
    """Tether's real process, with no passkey yet."""
    running = Tether(duo)
    await running.start()
    async with running.http:
        yield running


@pytest.fixture
async def tether(fresh):
    assert (await fresh.enrol()).status_code == 200
    return fresh
