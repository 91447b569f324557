"""Progress bars, on standard error."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")
console = Console(stderr=True)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    return progress.track(
        items, description, console=console, transient=True, disable=not console.is_terminal
    )
