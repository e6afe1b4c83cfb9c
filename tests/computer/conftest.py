import shutil

import pytest
from tests.computer.sites import Agent, Site
from tests.desktops import desktop  # noqa: F401
from tests.harness import require


@pytest.fixture
def site():
    with Site() as serving:
        yield serving


@pytest.fixture
def other_site():
    with Site() as serving:
        yield serving


@pytest.fixture
async def browser(duo):
    """The Browser tool, where the owner lets ordinary steps be taken unasked."""
    require(shutil.which("chromium"), "Chromium")
    duo.configure({"computer.enabled": True, "before_acting": "act"})
    return Agent(duo, "Browser")
