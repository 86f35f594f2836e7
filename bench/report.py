"""Tables in Markdown, ready for docs/performance.md."""

from collections.abc import Sequence


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def target(text: str, is_met: bool) -> str:
    return f"{text}: {'met' if is_met else 'MISSED'}"
