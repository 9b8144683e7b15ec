import shutil

import pytest
from example_programs import LANGUAGES, Example


@pytest.fixture
def start(example_path):
    """Starts an example on loopback, and stops it at the end of the test."""
    running = []

    def start(language, name, port, file, **options):
        path = example_path(language, name)
        running.append(Example(path, ["127.0.0.1", str(port), file], **options))
        return running[-1]

    yield start
    for example in running:
        example.stop()


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def output(tmp_path):
    """Where a receiver is to put its file: in a folder that holds nothing else."""
    (tmp_path / "received").mkdir()
    yield tmp_path / "received/copy"
    shutil.rmtree(tmp_path / "received")
