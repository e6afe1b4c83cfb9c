"""One daemon for all the tests of a module, so that they share a channel's slow start.

Such a module imports these fixtures, and runs its tests in the module's event loop.
"""

import shutil

import pytest
import pytest_asyncio

from duoduo.testing.model import ScriptedModel
from tests.harness import Duo, copy_home

in_one_loop = pytest.mark.asyncio(loop_scope="module")
for_the_module = pytest_asyncio.fixture(scope="module", loop_scope="module")
for_each_test = pytest_asyncio.fixture(loop_scope="module")


@for_the_module
async def shared(tmp_path_factory, new_home):
    with ScriptedModel() as scripted:
        daemon = Duo(tmp_path_factory.mktemp("shared"), scripted)
        copy_home(new_home, daemon.home.root)
        await daemon.start()
        yield daemon
        await daemon.stop()
        shutil.rmtree(daemon.home.sockets, ignore_errors=True)


@pytest.fixture
def model(duo):
    return duo.model


@for_each_test
async def duo(shared):
    """It shows a test only its own events and requests, and ends with an empty board."""
    shared.skip_past_events()
    shared.model.requests.clear()
    shared.model.queue.clear()
    yield shared
    await shared.until(lambda: not list(shared.home.var.glob("sessions/*/inbox/*")))
    for line in shared.lines():
        await shared.op("memory forget", line=line.id)
    assert shared.model.rejected == [], "the server was sent a request that a real one would refuse"
