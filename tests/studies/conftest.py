import pytest

from support.studies import install_inline_executor


@pytest.fixture
def inline_executor(monkeypatch):
    return install_inline_executor(monkeypatch)
