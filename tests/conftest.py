import re
import shutil

import pytest

from duoduo.starting import imports_uncollected
from duoduo.store import descriptors
from duoduo.testing.model import ScriptedModel
from tests.harness import Cli, Duo, copy_home, git, serving

ALL_HEAVY = re.compile(r"^pytestmark = \[?pytest\.mark\.heavy\b", re.MULTILINE)


def pytest_ignore_collect(collection_path, config):
    """A quick run would load a browser's driver and a transcriber only to deselect their tests."""
    if config.option.markexpr != "not heavy" or not collection_path.match("test_*.py"):
        return None
    return True if ALL_HEAVY.search(collection_path.read_text()) else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with imports_uncollected():
        return (yield)


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
        assert scripted.rejected == [], "the server was sent a request that a real one would refuse"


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
def initialised(tmp_path, new_home):
    """The test's home is there already, for a test that is not about the first command."""
    copy_home(new_home, tmp_path / "home")


@pytest.fixture
async def duo(tmp_path, model, initialised):
    daemon = Duo(tmp_path, model)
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
def served(cli, initialised):
    """The daemon is up, for a test of commands that is not about the daemon's own process."""
    with serving(cli):
        yield


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir(exist_ok=True)
    return folder
