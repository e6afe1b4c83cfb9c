import importlib
import shutil

import pytest
from tests.backends.runtimes import Model, variables
from tests.harness import Duo

from duoduo.store.keys import RUNTIMES


@pytest.fixture(scope="session")
def sdks():
    """Imported in the daemon's thread, they would compete with a test that polls, and take long."""
    for name in ("openai", "anthropic"):
        importlib.import_module(name)


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param


@pytest.fixture
def server():
    with Model() as scripted:
        yield scripted
        assert scripted.rejected == [], "the server was sent a request that a real one would refuse"
        assert scripted.tunnels == [], "the program tried to reach another host"


@pytest.fixture
async def agent(tmp_path, server, runtime):
    """The daemon, set to one runtime whose owner has pointed it at the scripted server."""
    daemon = Duo(tmp_path, server)
    daemon.variables |= variables(runtime, tmp_path, server)
    await daemon.start()
    daemon.configure({"recall.embeddings": False, "runtime": runtime})
    daemon.commit()
    yield daemon
    await daemon.stop()
    shutil.rmtree(daemon.home.sockets, ignore_errors=True)
