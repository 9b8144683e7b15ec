"""The package as a whole: what it exports, imports and ships."""

import errno
import inspect
import os
import pickle
import subprocess
from collections.abc import Mapping

import pytest
from child_python import run_python

import flatverbs as fv

pytestmark = pytest.mark.host

PUBLIC = [getattr(fv, name) for name in fv.__all__]
KINDS = [each for each in PUBLIC if inspect.isclass(each) and issubclass(each, fv.Error)]


def test_the_version_is_the_projects(root):
    assert fv.__version__ == (root / "VERSION").read_text().strip()


def test_importing_loads_nothing_heavy():
    source = """
        import flatverbs
        print(*sys.modules)
    """
    heavy = {"asyncio", "ctypes", "json", "numpy", "pickle", "pycparser", "pytest", "socket"}
    assert not heavy & set(run_python(source).split())


def test_it_works_without_numpy():
    source = """
        sys.modules["numpy"] = None
        dev = fv.open()
        left, right = connected_pair(dev)
        target = dev.alloc(4, remote="w")
        left.write_many(dev.register(b"abcd"), [0, 2], target.remote, range(2, -1, -2), 2).wait()
        print(bytes(target))
    """
    assert run_python(source) == "b'cdab'\n"


def test_everything_public_has_a_docstring():
    for each in PUBLIC:
        members = inspect.getmembers(each, lambda m: inspect.isfunction(m) or type(m) is property)
        public = [(name, member) for name, member in members if not name.startswith("_")]
        for name, member in [("", each), *public]:
            assert member.__doc__, (each, name)


def test_options_can_only_be_given_by_name():
    positional = {"timeout", "remote", "port", "name", "format"}
    for each in set(PUBLIC) - {fv.Gid, fv.ConnectionOptions, fv.RegionOptions}:
        for name, function in [("", each), *inspect.getmembers(each)]:
            is_ours = inspect.isfunction(function) and function is not Mapping.get
            if is_ours and not name.startswith("_"):
                for it in inspect.signature(function).parameters.values():
                    by_name = it.default is it.empty or it.kind is it.KEYWORD_ONLY
                    assert by_name or it.name in positional, (function, it)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not fv.Error])
def test_each_error_is_also_a_builtin(kind):
    assert any(base.__module__ == "builtins" for base in kind.__bases__)


def test_an_error_keeps_its_errno_through_pickle():
    with pytest.raises(fv.NoDevice, match="nonesuch") as caught:
        fv.open("nonesuch")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.errno) == (fv.NoDevice, str(caught.value), errno.ENODEV)


def test_handles_refuse_to_be_pickled(dev, pair):
    for each in dev, pair[0], dev.alloc(8), dev.listen("127.0.0.1"), dev.group(0, 1):
        with pytest.raises(TypeError, match="belongs to its process"):
            pickle.dumps(each)


def test_reprs_say_what_and_in_which_state(dev, pair):
    region, listener = dev.alloc(64, remote="rw"), dev.listen("127.0.0.1")
    operation = pair[0].send(b"hello", imm=3)
    operation.wait()
    assert dev.name in repr(dev)
    assert "64 bytes, remote='rw'" in repr(region)
    assert "8 bytes at 16" in repr(region[16:24])
    assert "connected" in repr(pair[0])
    assert "done" in repr(operation)
    assert "data=b'hello', length=5, imm=3" in repr(pair[1].recv())
    assert str(listener.port) in repr(listener)
    assert "rank 1 of 2" in repr(dev.group(1, 2))
    dev.close()
    assert all("closed" in repr(each) for each in (dev, region, pair[0]))


def test_a_c_program_builds_against_the_packages_library(tmp_path):
    source, program, folder = tmp_path / "version.c", tmp_path / "version", fv.get_library_dir()
    source.write_text(
        "#include <stdio.h>\n#include <flatverbs.h>\nint main(void) { puts(fv_version()); }\n"
    )
    flags = f"-I{fv.get_include()}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lflatverbs"
    subprocess.run([os.environ.get("CC", "cc"), source, "-o", program, *flags], check=True)
    assert subprocess.check_output([program], text=True).strip() == fv.__version__
