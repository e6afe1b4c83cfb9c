import pytest
from tests.channels.feishu_standin import Feishu
from tests.channels.telegram_standin import Telegram


@pytest.fixture
def telegram():
    with Telegram() as service:
        yield service
        assert service.violations == []


@pytest.fixture
def feishu():
    with Feishu() as service:
        yield service
        assert service.violations == []
