"""Turn the journal into the text that the audit prints."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from pytensor_bcast.diagnostics.audit.journal import Entry, Rank

_NO_RESULT = "The right result was not computed: the process ended abruptly, or was a worker."


def _of_kind(entries: Sequence[Entry], kind: str) -> list[Entry]:
    return [entry for entry in entries if entry["kind"] == kind]


def places(entries: Sequence[Entry]) -> list[Entry]:
    """Return each place once, preferably from a call whose result is wrong."""
    comparisons = {entry["call"]: entry for entry in _of_kind(entries, "comparison")}
    best: dict[str, Entry] = {}
    for place in _of_kind(entries, "place"):
        compared = comparisons.get(place["call"], {"lines": [_NO_RESULT], "rank": 0})
        if place["is_untaken"] and compared["rank"] < Rank.DIFFERS:
            continue
        if place["key"] not in best or compared["rank"] > best[place["key"]]["rank"]:
            best[place["key"]] = {**place, "lines": compared["lines"], "rank": compared["rank"]}
    return list(best.values())


def text(entries: Sequence[Entry]) -> str:
    """Return the report: the places, what was not examined, and a summary."""
    found = places(entries)
    blocks = ["\n".join(_described(place)) for place in found]
    blocks += dict.fromkeys(f"Note: {entry['text']}" for entry in _of_kind(entries, "note"))
    count = {0: "no place", 1: "1 place"}.get(len(found), f"{len(found)} places")
    blocks.append(
        f"pytensor_bcast audit: {count} where an unknown length was stretched, or a mismatch "
        "dropped, without an error."
    )
    if found:
        blocks[-1] += (
            "\nIf a stretch is meant, import pytensor_bcast or declare the length of 1 with "
            "pt.specify_broadcastable. If not, correct the shapes."
        )
    return "\n" + "\n\n".join(blocks)


def _described(place: Entry) -> Iterator[str]:
    yield place["line"] or place["caller"] or "At an unknown line"
    yield indent(place["what"], "  ")
    if place["caller"] and place["line"] not in (None, place["caller"]):
        yield f"  Called from {place['caller']}"
    yield from (indent(line, "  ") for line in place["lines"])
