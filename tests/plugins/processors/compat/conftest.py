import pytest


@pytest.fixture
def profile(make_rig):
    def start(names, settings="", others=""):
        return make_rig(f"processors:\n  compat: {{profiles: [{names}], {settings}}}\n  {others}")

    return start
