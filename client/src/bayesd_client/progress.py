"""A progress bar on one line of standard error."""

import sys

WIDTH = 30
LINE = WIDTH + 30


def show(phase: str, fraction: float) -> None:
    bar = "#" * round(WIDTH * fraction)
    print(f"\r[{bar:<{WIDTH}}] {fraction:4.0%} {phase}".ljust(LINE), end="", file=sys.stderr, flush=True)


def clear() -> None:
    print("\r".ljust(LINE), end="\r", file=sys.stderr, flush=True)
