"""Kernels on disk serve later processes. Whatever is wrong with a file, or has changed since, is a miss."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import unittest.mock
from pathlib import Path

import pytest
import torch

import tracer
from tests.backend.stored_program import arguments, function
from tracer.backend import store


def in_new_process(cache, *steps):
    finished = subprocess.run(
        [sys.executable, "-m", "tests.backend.stored_program", *steps],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache), "OMP_NUM_THREADS": str(torch.get_num_threads())},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that has seen the program, and what each of the processes that filled it has printed."""
    cache = tmp_path_factory.mktemp("cache")
    return cache, [in_new_process(cache, *steps) for steps in (["forward"], ["forward", "backward"], ["backward"])]


def test_later_processes_run_stored_kernels_without_importing_inductor(filled):
    assert filled[1] == [["forward compiled"], ["forward stored", "backward compiled"], ["backward stored"]]


class Miss(BaseException):
    pass


def is_stored(*inputs, program=function, **settings):
    """Whether the program runs in this process, which has forgotten it, with no call of Inductor."""
    tracer.reset()
    with unittest.mock.patch("torch._inductor.compile_fx.compile_fx", side_effect=Miss), contextlib.suppress(Miss):
        torch.testing.assert_close(tracer.compile(program, **settings)(*inputs), program(*inputs))
        return True
    return False


@pytest.fixture
def file(filled, monkeypatch):
    """The one stored kernel. It is a hit before the test, and is put back afterwards."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(filled[0]))
    (path,) = filled[0].glob("polytrace/*/*.kernel")
    content = path.read_bytes()
    assert is_stored(*arguments())
    yield path
    path.write_bytes(content)


DAMAGE = {
    "empty": lambda content: b"",
    "torn": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "text": lambda content: b"not a kernel\n" * 20,
    "another pickle": lambda content: content[:32] + pickle.dumps((None, "True")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_foreign_file_is_a_miss(damage, file):
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert not is_stored(*arguments())


def test_a_damaged_file_does_not_hide_a_good_one(file, tmp_path, monkeypatch):
    folder = shutil.copytree(file.parent, tmp_path / "polytrace" / file.parent.name)
    (folder / "0.kernel").write_bytes(b"torn")
    (folder / "00.kernel").mkdir()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert is_stored(*arguments())


def test_the_file_of_another_program_is_a_miss(file, tmp_path, monkeypatch):
    def other(x, weight):
        return (x @ weight).tanh().sum() * torch.ones(3) / 4

    searched, glob = [], Path.glob
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: searched.append(folder) or glob(folder, pattern))
    assert not is_stored(*arguments(), program=other)
    (folder,) = [each for each in searched if each.is_relative_to(tmp_path)]
    shutil.copytree(file.parent, folder)
    assert not is_stored(*arguments(), program=other)


@contextlib.contextmanager
def switched(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@contextlib.contextmanager
def another_torch():
    with unittest.mock.patch.object(torch, "__version__", "2.0.0"):
        store._installation.cache_clear()
        try:
            yield
        finally:
            store._installation.cache_clear()


CHANGES = {
    "another torch": another_torch,
    "a setting": lambda: torch._inductor.config.patch({"cpp.enable_unsafe_math_opt_flag": True}),
    "a pass": lambda: torch._inductor.config.patch(post_grad_custom_post_pass=lambda graph: None),
    "a setting of AOTAutograd": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    "a variable": lambda: unittest.mock.patch.dict(os.environ, ATEN_CPU_CAPABILITY="default"),
    "no caches": lambda: torch.compiler.config.patch(force_disable_caches=True),
    "the default dtype": lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
    "the default device": lambda: torch.device("meta"),
    "autocast": lambda: torch.autocast("cpu"),
    "the threads": lambda: switched(torch.set_num_threads, torch.get_num_threads() + 1, torch.get_num_threads()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_kernel_depends_on_is_a_miss_while_it_lasts(change, file):
    inputs = arguments()
    with CHANGES[change]():
        assert not is_stored(*inputs)
    assert is_stored(*inputs)


def test_a_setting_that_was_put_back_is_no_change(file):
    """Each compilation changes some for a time."""
    with torch._functorch.config.patch(enable_autograd_cache=False), torch._inductor.config.patch(fallback_random=True):
        pass
    assert is_stored(*arguments())


def test_other_options_sizes_or_strides_are_a_miss(file):
    x, weight = arguments()
    assert not is_stored(x, weight, options={"cpp.simdlen": 1})
    assert not is_stored(x.repeat(2, 1), weight)
    assert not is_stored(x.t().contiguous().t(), weight)


def test_a_kernel_whose_library_is_gone_is_compiled_again(file, filled):
    libraries = [each for each in filled[0].rglob("*.so") if bytes(each) in file.read_bytes()]
    assert libraries
    for library in libraries:
        library.rename(library.with_suffix(".gone"))
    try:
        assert in_new_process(filled[0], "forward") == ["forward compiled"]
    finally:
        for library in libraries:
            library.with_suffix(".gone").replace(library)
