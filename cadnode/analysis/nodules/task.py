"""The entry point of the lung nodule task."""

from cadnode.analysis.nodules.spec import SPEC
from cadnode.analysis.task import Finder, Options

__all__ = ["SPEC", "load"]


def load(options: Options) -> Finder:
    from cadnode.analysis.nodules.finder import NoduleFinder
    from cadnode.analysis.nodules.model import BUNDLED, load_model

    return NoduleFinder(load_model(options.model or BUNDLED), options)
