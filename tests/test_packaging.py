"""What a user gets from an install, seen from outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

USER_CODE = """
from typing import assert_type

import polyfills
import tracer
from polyfills import pytree


@tracer.compile
def bare(count: int) -> str:
    return str(count)


@tracer.compile(backend="eager", fullgraph=True)
def configured(count: int, *, scale: float = 1.0) -> float:
    return count * scale


@polyfills.substitute_in_graph(bare)
def stand_in(count: int) -> str:
    return f"{count}"


assert_type(bare(1), str)
assert_type(configured(1, scale=2.0), float)
assert_type(stand_in(1), str)
assert_type(tracer.capture(bare, 1).guards, list[str])
assert_type(polyfills.lookup(bare), polyfills.Substitution | None)
assert_type(pytree.treespec_pprint(pytree.structure([1])), str)

# Strict mode reports an ignore that is not needed, so each of these must be an error.
bare("one")  # type: ignore[arg-type]
configured(1, size=2.0)  # type: ignore[call-arg]
"""


def run(*command, cwd):
    hidden = ("PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


class Environment:
    """A new virtual environment that borrows this one's packages, so as not to download torch."""

    def __init__(self, directory):
        self.directory = directory
        venv.create(directory / "venv", with_pip=True, symlinks=True)
        self.executable = directory / "venv/bin/python"
        (self.packages,) = directory.glob("venv/lib/python*/site-packages")
        (self.packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    def python(self, *args):
        return run(self.executable, *args, cwd=self.directory)

    def install(self, requirement):
        self.python("-m", "pip", "install", "--no-deps", "--ignore-installed", requirement)

    def check_main_job(self):
        origins = self.python("-c", "import polyfills, tracer; print(polyfills.__file__, tracer.__file__, sep='\\n')")
        assert [Path(line).parents[1] for line in origins.splitlines()] == [self.packages] * 2
        output = self.python(shutil.copy(ROOT / "examples/train_adam.py", self.directory))
        assert "on inductor" in output
        assert "match plain Python" in output


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new git repository, so that uncommitted changes are tested too."""
    directory = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    for name in ("polyfills", "tracer"):
        shutil.copytree(ROOT / name, directory / name)
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    git = ["git", *(part for setting in settings for part in ("-c", setting))]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(*git, *arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"))
    environment.python("-m", "pip", "wheel", "--no-deps", repository)
    (wheel,) = environment.directory.glob("polytrace-*-py3-none-any.whl")
    environment.install(wheel)
    return environment


def test_a_wheel_runs_the_main_job(from_wheel):
    from_wheel.check_main_job()


def test_a_git_url_runs_the_main_job(repository, tmp_path):
    environment = Environment(tmp_path)
    environment.install(f"git+{repository.as_uri()}")
    environment.check_main_job()


def test_a_user_s_code_type_checks_with_signatures_kept(from_wheel):
    (from_wheel.directory / "user.py").write_text(USER_CODE)
    # Reading torch's own types would take a minute, and say nothing of ours.
    (from_wheel.directory / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n"
        "[mypy-torch.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
        "[mypy-torch.utils._pytree]\nfollow_imports = silent\n"
    )
    interpreter = f"--python-executable={from_wheel.executable}"
    run(sys.executable, "-m", "mypy", interpreter, "user.py", cwd=from_wheel.directory)
