import pytest
import verbs_recorded
from child_python import run_python

CASES = [name for name in vars(verbs_recorded) if name.startswith("case_")]


@pytest.mark.host
@pytest.mark.parametrize("case", CASES)
def test_against_the_recording_library(built, tmp_path, case):
    run_python(
        f"import verbs_recorded; verbs_recorded.run({case!r})",
        FLATVERBS_LIBIBVERBS=str(built("librecording_ibverbs.so")),
        RECORDING_LOG=str(tmp_path / "calls"),
    )
