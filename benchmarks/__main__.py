"""Run a benchmark suite. Each figure is a ratio of two timings that are interleaved in one run."""

import argparse
import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

SUITES = (
    "broadcasting",
    "accelerate",
    "compilation",
    "threads",
    "scaling",
    "samplers",
    "ported",
    "recurrences",
    "gaussian_process",
    "scores",
    "static_size",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default=SUITES[0])
    backends = ("numba", "c", "jax")
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    parser.add_argument("--only", default="", help="run workloads whose name contains this")
    parser.add_argument("--no-general", action="store_true", help="leave out specialize=False")
    parser.add_argument("--json", type=Path, help="also write the ratios to this file")
    options = parser.parse_args()

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    if hasattr(os, "sched_setaffinity"):  # Pin to one core, so that both sides see the same load.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    os.environ["JAX_ENABLE_X64"] = "1"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        # An empty cache, so that compilation is cold. PyTensor reads this when it is imported.
        flags = os.environ.get("PYTENSOR_FLAGS", "").split(",")
        flags = [flag for flag in flags if flag and "compiledir" not in flag]
        os.environ["PYTENSOR_FLAGS"] = ",".join([*flags, f"base_compiledir={cache}"])
        suite = import_module(f"benchmarks.{options.suite}")
        if options.suite == "broadcasting":
            suite.main(options.backends, options.only, not options.no_general, options.json)
        elif options.suite == "accelerate":
            suite.main(options.only, options.json)
        elif options.suite == "gaussian_process":
            suite.main(options.only)
        elif options.suite == "ported":
            suite.main(options.backends, options.only, options.json)
        elif options.suite == "recurrences":
            suite.main(options.backends, options.only)
        else:
            suite.main()


if __name__ == "__main__":
    main()
