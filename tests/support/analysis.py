"""A task's finder, run as the pipeline runs it."""

from functools import cache

from cadnode.analysis.anatomy.finder import load_anatomy

anatomy_finder = cache(load_anatomy)


def anatomy_of(volume):
    return anatomy_finder().find(volume)


def analyse(finder, volume):
    return finder.analyse(volume, anatomy_of(volume))
