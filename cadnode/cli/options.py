"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A TOML file; without it, the defaults."),
]
Device = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda", help="Where the networks run.")
]
