"""Write the tables of `docs/reference/patches.md`: `python -m tests.core.patches_page`."""

from importlib import import_module
from pathlib import Path

from pytensor_bcast import switch
from pytensor_bcast.diagnostics import patches as watching

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "patches.md"
MARK = "<!-- The rest of this page is generated. -->\n"
TITLES = {"pytensor": "PyTensor", "pymc": "PyMC", "nutpie": "nutpie"}


def table(title, rows):
    lines = [f"\n## {title}\n", "| Target | Reason | Releases |", "|---|---|---|"]
    for row in rows:
        limits = [f"from {row.since}"] * bool(row.since) + [f"before {row.before}"] * bool(
            row.before
        )
        target = row.label.removeprefix(f"{row.package}.")
        lines.append(f"| `{target}` | {row.reason} | {', '.join(limits) or 'all'} |")
    return "\n".join(lines) + "\n"


def current_page():
    for module in switch.TABLE:
        import_module(module)
    rows = [row for listed in switch.TABLE.values() for row in listed()]
    bugs, rows = ([row for row in rows if row.upstream_bug is flag] for flag in (True, False))
    tables = [table(TITLES[name], [row for row in rows if row.package == name]) for name in TITLES]
    tables.append(table("Upstream bugs", bugs))
    tables.append(table("PyMC, while a `watch` block is open", watching.TABLE["pymc"]()))
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(current_page())
