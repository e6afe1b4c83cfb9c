import gc
import shutil

import pytest

from duoduo.starting import collect_seldom
from duoduo.store import descriptors
from duoduo.testing.model import ScriptedModel
from tests.harness import Cli, Duo, git


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
        assert scripted.rejected == [], "the server was sent a request that a real one would refuse"


def pytest_collection_finish():
    collect_seldom()
    gc.freeze()  # What was imported stays, and each collection would look through it again.


@pytest.fixture(scope="session")
def new_home(tmp_path_factory):
    """A home as `init` makes it. Copying one takes a tenth of the time."""
    program = Cli(tmp_path_factory.mktemp("new"), {})
    program("init")
    descriptors.update(program.home.kernel / "config/global.md", {"recall.embeddings": False})
    git(program.home, "commit", "--quiet", "--all", "--message", "Edit by hand")
    git(program.home, "gc", "--quiet")
    shutil.rmtree(program.home.sockets)
    return program.home.root


@pytest.fixture
async def duo(tmp_path, model, new_home):
    daemon = Duo(tmp_path, model)
    shutil.copytree(new_home, daemon.home.root, copy_function=shutil.copy)
    await daemon.start()
    yield daemon
    await daemon.stop()
    shutil.rmtree(daemon.home.sockets, ignore_errors=True)


@pytest.fixture
def cli(tmp_path, model, request):
    model.owner = "vllm"  # Otherwise every daemon would start a process to look up its price.
    program = Cli(tmp_path, model.variables())
    if not request.node.get_closest_marker("heavy"):  # Recall would download its model.
        program.variables["HF_HUB_OFFLINE"] = "1"
    yield program
    program.close()
    shutil.rmtree(program.home.sockets, ignore_errors=True)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir(exist_ok=True)
    return folder
