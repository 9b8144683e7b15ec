"""Running a user's commands, and reading what they have built."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
USER = ROOT / "tests/install/user"
VERSION = (ROOT / "VERSION").read_text().strip()
TRANSFERRED = f"7 hello {VERSION}\n"

# These would let a program find something other than what the test has installed.
LEAKS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "MAKEFLAGS")


def run(*command, cwd="/", **variables):
    """Returns the output of a command that has to succeed."""
    env = {name: value for name, value in os.environ.items() if name not in LEAKS}
    env |= {"FLATVERBS_DEVICE": "soft0"} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def needed_by(binary):
    """The shared libraries that a program or library names."""
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", binary)))


def cmake_build(source, folder, *options):
    run("cmake", "-G", "Ninja", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", "2")


def cmake_install(source, folder, *options):
    """Returns a prefix that has moved since it was installed, and whose build folder is gone."""
    quick = "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib", "-DFLATVERBS_WERROR=ON"
    cmake_build(source, folder / "build", *quick, *options)
    run("cmake", "--install", folder / "build", "--prefix", folder / "staged")
    run("rm", "-r", folder / "build")
    return (folder / "staged").rename(folder / "the prefix")
