"""Count how often `rewrite_graph` gives the same Ops as stock, on programs and PyMC models.

It also checks that each rewritten program matches NumPy in all its calls, and that no variable of
a rewritten model gains a dependency on a draw. Run it as `python -m tests.census`.
"""

import argparse
import gc
import logging
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict

from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph

from tests.graphs import all_nodes, op_counts, stock
from tests.libraries import registry
from tests.modes import LAZY
from tests.programs.check import check, rewritten, settings
from tests.programs.search import distinct_programs

SAME = "exactly stock's Ops"


def _counts(fgraph):
    """Count Ops by name, ignoring the memory addresses in the names of PyMC's transforms."""
    return Counter(re.sub(r" at 0x\w+", "", name) for name in op_counts(fgraph).elements())


def compare(build):
    """Run `build` with and without the package. Return the kind of difference, and details."""
    ours = FunctionGraph(outputs=build(), clone=False)
    with stock():
        try:
            theirs = FunctionGraph(outputs=build(), clone=False)
        except Exception as error:
            return "stock cannot build it", repr(error)
    classes = {type(node.op) for node in all_nodes(ours)}
    kept = sorted(each.__name__ for each in classes if each.__module__.startswith("pytensor_bcast"))
    if kept:
        return f"keeps {', '.join(kept)}", ""
    found, expected = _counts(ours), _counts(theirs)
    if found == expected:
        return SAME, ""
    return "none of our Ops, but others", f"+{dict(found - expected)} -{dict(expected - found)}"


def _survey_program(program):
    group = "values and shapes" if program.goal in ("value", "shape") else "derivatives"
    if check(program, LAZY, paths=["rewritten"]).keys() != {"stock errors"}:
        yield f"programs: {group}", *compare(lambda: rewritten(program)[1])


def _survey_model(build):
    from pymc.model.fgraph import fgraph_from_model

    from tests.libraries.measure import canonical, parents

    def generative():
        return rewrite_graph(fgraph_from_model(build())[0], include=("canonicalize",)).outputs

    def density():
        return rewrite_graph([build().logp()], include=("canonicalize", "stabilize"))

    yield "models: variables", *compare(generative)
    yield "models: logp", *compare(density)
    model = build()
    ours = parents(canonical(model))
    with stock():
        theirs = parents(canonical(build()))
    draws = {variable.name for variable in model.basic_RVs + model.deterministics}
    for name, found in ours.items():
        gained = draws.intersection(found).difference(theirs[name])
        assert not gained, f"`{name}` now depends on {gained}"


def _report(table, examples):
    for group, kinds in sorted(table.items()):
        print(f"\n{group}: {sum(map(len, kinds.values()))}")
        for kind, count in Counter({kind: len(kinds[kind]) for kind in kinds}).most_common():
            print(f"{count:6}  {kind}")
            for example in sorted(kinds[kind], key=len)[: 0 if kind == SAME else examples]:
                print(f"          {example}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.census", description=__doc__)
    parser.add_argument("--programs", type=int, default=500, help="how many to generate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="*", help="model names; by default, all available")
    parser.add_argument("--examples", type=int, default=3, help="how many to list of each kind")
    options = parser.parse_args()
    logging.disable()  # PyTensor logs each failed rewrite before it raises.
    warnings.simplefilter("ignore")
    gc.set_threshold(50_000)  # Graphs are full of cycles, and collecting them often is slow.

    names = registry.load() if options.models is None else options.models
    surveys = [(name, name, _survey_model(registry.load()[name])) for name in names]
    for program in distinct_programs(options.programs, options.seed) if options.programs else ():
        label = f"{program.goal} of {'; '.join(program.lines)} on {program.types}"
        surveys.append((label, program, _survey_program(program)))

    table, failures = defaultdict(lambda: defaultdict(list)), 0
    for label, subject, survey in surveys:
        try:
            with settings(LAZY):
                for group, kind, details in survey:
                    table[group][kind].append(f"{label} {details}")
        except Exception:
            failures += 1
            print(f"FAILED {subject!r}", traceback.format_exc(limit=-3), sep="\n", flush=True)
    _report(table, options.examples)
    print(f"\n{failures} of {len(surveys)} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
