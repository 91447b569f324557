"""The entry point of the lymph node task."""

from cadnode.analysis.lymph_nodes.spec import SPEC
from cadnode.analysis.task import Finder, Options

__all__ = ["SPEC", "load"]


def load(options: Options) -> Finder:
    from cadnode.analysis.lymph_nodes.finder import NodeFinder
    from cadnode.analysis.lymph_nodes.model import BUNDLED, load_model

    return NodeFinder(load_model(options.model or BUNDLED), options)
