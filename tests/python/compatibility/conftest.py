import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release():
    """The folder of release 1.0's Python package, which holds its C library and headers too."""
    folder = Path(os.environ.get("FLATVERBS_RELEASE_1_0", "absent"), "python/flatverbs")
    if not folder.is_dir():
        pytest.skip("release 1.0 is not built; `make test` builds it and names it")
    return folder
