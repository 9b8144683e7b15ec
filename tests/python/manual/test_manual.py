"""The code in the manual runs. Each binding tests its own guides, and `make docs` the links."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import flatverbs as fv

pytestmark = pytest.mark.host


def code_in(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    return "\n".join(blocks)


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=120)


def compiled(code, root, built, tmp_path):
    source, program = tmp_path / "program.c", tmp_path / "program"
    folder = built("libflatverbs.so.1").parent
    source.write_text(code)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{root}/include"]
    link = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lflatverbs"]
    output_of("cc", *flags, source, "-o", program, *link)
    return program


@pytest.mark.parametrize(
    ("page", "expected"),
    [("README.md", "7 hello\n"), ("docs/c.md", ""), ("docs/verbs.md", "4096\n")],
)
def test_the_c_runs(page, expected, root, built, tmp_path):
    assert output_of(compiled(code_in(root / page, "c"), root, built, tmp_path)) == expected


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", "100000000\n"),
        ("docs/start.md", ""),
        ("docs/endpoints.md", ""),
        ("docs/blocks.md", ""),
        ("docs/messenger.md", "10000000.0\n"),
    ],
)
def test_the_python_runs(page, expected, root):
    assert output_of(sys.executable, "-c", code_in(root / page, "python")) == expected


@pytest.mark.parametrize(("language", "most_lines"), [("python", 15), ("c", 35)])
def test_the_echo_servers_outlast_their_clients(language, most_lines, root, built, tmp_path):
    code = code_in(root / "docs/servers.md", language)
    assert len(code.splitlines()) <= most_lines
    is_c = language == "c"
    command = [compiled(code, root, built, tmp_path)] if is_c else [sys.executable, "-c", code]
    environment = os.environ | {"FLATVERBS_HOST": "127.0.0.1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            host, port = server.stdout.readline().split()
            for end in fv.Device.abort, fv.Device.close, fv.Device.close:
                dev = fv.open()
                client = dev.dial(host, int(port))
                for data in b"hello", bytes(4096), b"":
                    client.send(data)
                    assert client.recv(60).data == data
                client.send(b"whose answer is never read")
                end(dev)
        finally:
            server.kill()


def test_the_endpoint_command_prints_what_its_page_shows(root):
    session = code_in(root / "docs/cli.md", "console")
    examples = re.findall(r"^\$ (flatverbs endpoint .*)\n((?:[^$].*\n)+)", session, re.MULTILINE)
    assert examples
    for command, shown in examples:
        assert output_of(sys.executable, "-m", *shlex.split(command)) == shown


def test_the_readme_lists_every_page(root):
    readme = (root / "README.md").read_text()
    pages = [f"docs/{page.name}" for page in (root / "docs").glob("*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []
