"""The audited program cannot be told from one that plain Python runs."""

import signal
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.diagnostics.audit.helpers import AUDIT, CLEAN, ENVIRONMENT, python

GRAPH = """
import pytensor, pytensor.tensor as pt
x, y = pt.vectors("x", "y")
mode = pytensor.compile.mode.Mode("py", "fast_compile")
def run(out):
    return pytensor.function([x, y], out, mode=mode)([2.0], [3.0, 5.0, 7.0])
"""
STRETCH = GRAPH + "run(x * y / y)\n"

PROGRAMS = {
    "surroundings": """
        import sys, __main__
        print(sys.argv, sys.path, __name__, __file__, input(), vars(__main__) is globals())
        print("numpy" in sys.modules, "pytensor_bcast" in sys.modules)
        sys.exit(7)
    """,
    "message": "raise SystemExit('no data')",
    "interrupt": "raise KeyboardInterrupt",
    "traceback": GRAPH + "try: run(x * y)\nexcept ValueError: pt.grad(x, x)",
    "imports us first": "import pytensor_bcast" + GRAPH + "print(run(x * y))",
    "imports us": GRAPH + "import pytensor.sparse, pytensor_bcast\nprint(run(x * y))",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_an_audited_program_behaves_as_under_plain_python(tmp_path, source):
    (tmp_path / "program.py").write_text(dedent(source))
    arguments, options = ["program.py", "-m", "--help", "a b"], {"cwd": tmp_path, "input": "in"}
    plain, audited = python(*arguments, **options), python(*AUDIT, *arguments, **options)
    assert (audited.returncode, audited.stdout) == (plain.returncode, plain.stdout)
    assert audited.stderr.startswith(plain.stderr)
    assert CLEAN in audited.stderr


def test_a_module_such_as_pytest_can_be_audited(tmp_path):
    (tmp_path / "test_it.py").write_text(GRAPH + "def test(): assert run(x * y / y)[0] == 2")
    run = python(*AUDIT, "-m", "pytest", "-q", "-m", "not slow", cwd=tmp_path)
    assert "1 passed" in run.stdout
    assert 'test_it.py", line 7' in run.stderr
    assert run.returncode == 1


def test_a_stretch_is_reported_after_a_subprocess_crashes(tmp_path):
    (tmp_path / "child.py").write_text(STRETCH + "import os; os._exit(3)")
    (tmp_path / "parent.py").write_text(
        "import subprocess, sys; print(subprocess.call([sys.executable, 'child.py']))"
    )
    run = python(*AUDIT, "parent.py", cwd=tmp_path)
    assert (run.returncode, run.stdout) == (1, "3\n")
    assert "`x` was stretched" in run.stderr


def test_a_signal_is_passed_on(tmp_path):
    (tmp_path / "wait.py").write_text("import time; print(flush=True); time.sleep(60)")
    command, pipe = [sys.executable, *AUDIT, tmp_path / "wait.py"], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=ENVIRONMENT, text=True) as audit:
        audit.stdout.readline()
        audit.terminate()
        assert CLEAN in audit.stderr.read()
    assert audit.returncode == -signal.SIGTERM


def test_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("value = 5")
    (tmp_path / "program.py").write_text("import sys; print(sys.modules['sitecustomize'].value)")
    path = f"{ENVIRONMENT['PYTHONPATH']}:{tmp_path}"
    run = python(*AUDIT, tmp_path / "program.py", env={**ENVIRONMENT, "PYTHONPATH": path})
    assert run.stdout == "5\n"


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [(["--help"], 0, "exit status is 1"), ([], 2, "give a script"), (["no.py"], 2, "no.py")],
)
def test_help_and_usage_errors(arguments, status, text):
    run = python(*AUDIT, *arguments)
    assert run.returncode == status
    assert text in run.stdout + run.stderr
