"""What the cache is keyed by, what it survives, and its bounded size."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from textwrap import dedent

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast.__main__ import main
from pytensor_bcast.compiler.runtime import cache, target
from tests.compiler.compiling import accelerated, native_of
from tests.core.processes import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    monkeypatch.delenv(cache.LIMIT_VARIABLE, raising=False)
    with pytensor.config.change_flags(numba__cache=True):
        yield tmp_path / "cache"


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def key(number, first="a"):
    return first + sha256(str(number).encode()).hexdigest()[1:]


def regression(rows=100, seed=0, prior=2.5, name="beta", link=pt.exp, dtype="float64"):
    """Compile a Poisson regression on constant data, check it, and return whether it was cached."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, 3)), rng.poisson(3, rows).astype(float)
    beta, at = pt.tensor(name, shape=(3,), dtype=dtype), np.array([0.5, -0.25, 0.125], dtype)
    cost = (y * (x @ beta) - link(x @ beta)).sum() - ((beta / prior) ** 2).sum()
    function = accelerated([beta], cost)
    mean = {pt.exp: np.exp, pt.tanh: np.tanh}[link](x @ at)
    expected = (y * (x @ at) - mean).sum() - ((at / prior) ** 2).sum()
    np.testing.assert_allclose(function(at), expected, rtol=1e-6)
    return native_of(function).versions[-1].executable.library.is_cached


@pytest.mark.parametrize("change", [{"seed": 1}, {"rows": 117}, {"prior": 7.3}, {"name": "other"}])
def test_other_data_lengths_priors_and_names_reuse_the_code(change):
    assert not regression()
    assert regression(**change)


@pytest.mark.parametrize("change", [{"link": pt.tanh}, {"dtype": "float32"}])
def test_other_operations_and_dtypes_are_compiled_anew(change):
    assert not regression()
    assert not regression(**change)


def test_shared_code_reports_each_function_s_own_source_line():
    def failing(file, blank_lines):
        scope = {"x": pt.vector("x"), "i": pt.lvector("i")}
        exec(compile("\n" * blank_lines + "y = x[i]", file, "exec"), scope)
        function = accelerated([scope["x"], scope["i"]], scope["y"])
        with pytest.raises(IndexError, match=f'{file}", line {blank_lines + 1}'):
            function(np.ones(20), np.arange(30))
        return native_of(function).versions[-1].executable.library.is_cached

    assert [failing("first.py", 0), failing("second.py", 7)] == [False, True]


def test_code_for_another_processor_or_other_flags_is_not_loaded(monkeypatch):
    assert not regression()
    with pytensor.config.change_flags(numba__fastmath=not pytensor.config.numba__fastmath):
        assert not regression()
    host = target._host()
    # The emitted text is the same for both, so only the key's other parts tell them apart.
    other = host._replace(features=f"{host.features},-prfchw")
    if host.triple.startswith("x86"):
        monkeypatch.setattr(target, "_host", lambda: other)
        assert [regression(), regression()] == [False, True]


_PROGRAM = """
    import sys, numpy as np, pytensor, pytensor.tensor as pt, pytensor_bcast
    from tests.compiler.compiling import accelerated, native_of

    shift = [object() for _ in range(int(sys.argv[1]) * 1001)]  # Other addresses, other set orders.
    pt.scalars("abc"[: 1 + int(sys.argv[1])] + "z")
    rng = np.random.default_rng(0)
    x, group = pytensor.shared(rng.normal(size=(90, 4))), rng.integers(40, size=90)
    a, b, s = pt.vector("a"), pt.vector("b"), pt.scalar("s")
    mean = pt.cumsum(a)[group] + x @ b
    softmax = pt.special.log_softmax(x * b, axis=1)
    cost = (pt.log1p(((mean - 1) / s) ** 2)).sum() + softmax[:, 0].sum() + (a[1:] * a[:-1]).sum()
    function = accelerated([a, b, s], [cost, *pt.grad(cost, [a, b, s])])
    total = function(np.linspace(0, 1, 40), np.ones(4), 2.0)[0]
    print(total, native_of(function).versions[-1].executable.library.is_cached)
"""


def test_concurrent_processes_agree_on_keys_and_a_later_one_compiles_nothing(tmp_path):
    def start(seed):
        flags = f"base_compiledir={tmp_path},numba__cache=True"
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTENSOR_FLAGS": flags}
        command = [sys.executable, "-c", dedent(_PROGRAM), seed]
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).split()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, "12")
    stored = files(tmp_path / "pytensor_bcast")
    assert first[0] == second[0]
    assert start("3") == [first[0], "True"]
    assert files(tmp_path / "pytensor_bcast") == stored
    assert not any(path.suffix for path in stored)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    regression()
    for path in files(folder):
        path.write_bytes(damage(path.read_bytes()))
    assert [regression(), regression()] == [False, True]


def test_a_whole_file_under_another_key_is_refused(folder):
    cache.write(key(1), b"code")
    os.rename(folder / "a" / key(1), folder / "a" / key(2))
    assert cache.read(key(2)) is None


def test_a_file_in_place_of_the_folder_only_stops_the_caching(folder):
    folder.write_text("")
    assert [regression(), regression()] == [False, False]
    assert "Files:  0" in cache.summary()


def test_a_read_only_cache_is_read_and_left_alone(folder, monkeypatch, capsys):
    def refuse(*args, **kwargs):
        raise PermissionError

    regression()
    stored = files(folder)
    with monkeypatch.context() as patch:  # Permissions do not bind root.
        for name in ("utime", "replace", "unlink"):
            patch.setattr(os, name, refuse)
        patch.setattr(type(folder), "write_bytes", refuse)
        assert regression()
        assert not regression(link=pt.tanh)
        assert cache.main(["clear"]) == 1
    assert files(folder) == stored
    assert "Some files remain" in capsys.readouterr().out


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_writer_leaves_only_a_draft_that_a_later_writer_deletes(folder):
    if (child := os.fork()) == 0:
        try:
            os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
            cache.write(key(1), b"code")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    [draft] = files(folder)
    assert cache.read(key(1)) is None
    cache.write(key(2), b"code")
    assert draft.exists()  # For all that the second writer knows, the first is still at work.
    os.utime(draft, (0, time.time() - 7200))
    cache.write(key(3), b"code")
    assert not draft.exists()


def test_readers_see_whole_files_while_others_write_evict_and_clear(monkeypatch):
    def work(worker):
        hits = 0
        for i in range(worker, worker + 150):
            code = bytes([i % 5]) * 20_000
            cache.write(key(i % 5), code)
            found = cache.read(key(i % 5))
            assert found in (None, code)
            hits += found is not None
            if i % 50 == 0:
                cache.clear()
        return hits

    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) > 0


def test_the_size_stays_under_the_limit(folder, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    for i, size in enumerate(np.random.default_rng(0).integers(1, 80_000, 200)):
        cache.write(key(i, f"{i % 16:x}"), bytes(int(size)))
    assert 400_000 < sum(path.stat().st_size for path in files(folder)) <= 1_000_000


def test_the_least_recently_used_file_goes_first(folder, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    for i in range(3):
        cache.write(key(i), bytes(20_000))
        os.utime(folder / "a" / key(i), (i, i))
    assert cache.read(key(0))
    cache.write(key(3), bytes(20_000))
    assert [cache.read(key(i)) is not None for i in range(4)] == [True, False, True, True]


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1 GB")
    with pytest.raises(ValueError, match="PYTENSOR_BCAST_CACHE_MB must be a whole number"):
        cache.write(key(0), b"code")


def test_pytensor_s_flag_switches_the_cache_off(folder):
    regression()
    stored = files(folder)
    with pytensor.config.change_flags(numba__cache=False):
        assert not regression()
        assert not regression(link=pt.tanh)
        assert "switched off" in cache.summary()
    assert files(folder) == stored


def test_the_command_shows_and_clears_the_cache(folder, capsys, monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pytensor_bcast", "cache", *arguments])
        return main()

    cache.write(key(0), bytes(300_000))
    assert command() == 0
    assert f"Folder: {folder}\nFiles:  1\nSize:   0.3 MB of 256 MB" in capsys.readouterr().out
    assert command("clear") == 0
    assert "Files:  0" in capsys.readouterr().out
    assert not files(folder)
