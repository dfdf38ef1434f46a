import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.engine.reuse.cache import Cache


@pytest.fixture(autouse=True)
def cache(_fresh_folder_and_settings):
    """The rest of the suite runs with reuse off."""
    mr.configure(reuse="auto")
    (empty := Cache(settings.current())).clear()
    return empty
