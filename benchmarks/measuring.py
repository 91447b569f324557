"""Clocks and gauges that the benchmarks share."""

import threading
import time
from contextlib import contextmanager, suppress
from statistics import median

import psutil


def seconds(function, repeats=1):
    """The median of so many calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return median(times)


def resident_mb(pid):
    """Of the process and its children together."""
    process = psutil.Process(pid)
    return (
        sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6
    )


@contextmanager
def memory_samples(pid):
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.Error):
                samples.append(resident_mb(pid))

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()
