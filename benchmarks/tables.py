"""Results as Markdown, a row at a time."""

import statistics


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def table(title, *header):
    print(f"\n{title}\n")
    row(*header)
    row(*["---"] * len(header))


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}}–{max(values):{form}})"
