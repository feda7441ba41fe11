"""Generate programs from a seed, with Hypothesis."""

import itertools

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.programs.strategies import programs


def for_programs(visit, count, random_seed, shrink, strategy=programs):
    """Call `visit` on `count` programs. With `shrink`, report the smallest on which it raises."""

    @seed(random_seed)
    @settings(
        max_examples=count,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy())
    def search(program):
        visit(program)

    search()


def distinct_programs(count, random_seed, strategy=programs):
    """Yield programs that all differ in their lines.

    Hypothesis also generates near copies of each program. Most of those are skipped too.
    """
    seen, found = set(), 0
    for batch in itertools.count():
        drawn = []
        for_programs(drawn.append, 100, f"{random_seed}.{batch}", shrink=False, strategy=strategy)
        for program in drawn:
            keys = {program.lines, (program.types, program.lines[0])}
            if strategy is not programs:  # A nested program has one line.
                keys = {(program.lines, program.goal)}
            if seen.isdisjoint(keys):
                seen |= keys
                yield program
                if (found := found + 1) >= count:
                    return
