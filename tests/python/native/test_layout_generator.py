"""The layout test fails when one of our headers strays from rdma-core's."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.host

WORK = "include/flatverbs/verbs/work.h"


@pytest.mark.parametrize(
    ("header", "old", "new", "complaint"),
    [
        (WORK, "uint16_t mss;", "uint32_t mss;", "bind_mw_tso_union.tso.mss"),
        (WORK, "uint16_t mss;", "uint16_t mss;\n uint16_t spare;", "spare"),
        (WORK, "#define FV_WR_TSO ", "#define FV_WR_TSO 1", "FV_WR_TSO"),
        (WORK, "#define FV_WR_TSO ", "#define FV_WR_OURS 3\n#define FV_WR_TSO ", "IBV_WR_OURS"),
        (WORK, "/* Static text", "struct fv_send_wr_new { int x; };\n/*", "fv_send_wr_new"),
        ("csrc/native/layout.h", "unused_qp[4]", "unused_qp[3]", "fvi_context_ops.post_send"),
    ],
)
def test_a_stray_header_fails(root, tmp_path, header, old, new, complaint):
    shutil.copytree(root / "include", tmp_path / "include")
    shutil.copytree(root / "csrc/native", tmp_path / "csrc/native")
    (tmp_path / header).write_text((root / header).read_text().replace(old, new, 1))

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    result = run(sys.executable, root / "tests/c/layout/generate.py", ".", "layout.c")
    if result.returncode == 0:
        result = run("cc", "-fsyntax-only", "-Iinclude", "-Icsrc", "layout.c")
    assert result.returncode != 0
    assert complaint in result.stderr
