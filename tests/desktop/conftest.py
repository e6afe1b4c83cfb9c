import pytest
from tests.desktop.owner import Owner
from tests.desktops import private_desktop


@pytest.fixture
def owner(cli, request):
    cli.variables["HF_HUB_OFFLINE"] = "1"
    with private_desktop() as desktop:
        person = Owner(cli, desktop)
        yield person
        person.picture(request.node.name)
        person.stop()
