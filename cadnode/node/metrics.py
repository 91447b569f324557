"""The node's counters. No label holds anything from an image."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.images = Counter("cadnode_images", "Objects received.", ["fate"], registry=registry)
        self.outcomes = Counter(
            "cadnode_outcomes", "Results made.", ["task", "outcome"], registry=registry
        )
        self.failures = Counter(
            "cadnode_analysis_failures", "Analyses that crashed or timed out.", registry=registry
        )
        self.deliveries = Counter(
            "cadnode_deliveries",
            "Attempts to send an object.",
            ["destination", "fate"],
            registry=registry,
        )
        self.prior_searches = Counter(
            "cadnode_prior_searches", "Searches for an earlier scan.", ["fate"], registry=registry
        )
        self.priors_up = Gauge(
            "cadnode_priors_up",
            "Whether the source of priors works.",
            ["source"],
            registry=registry,
        )
        self.seconds = Histogram(
            "cadnode_analysis_seconds",
            "From a study's files to its objects.",
            buckets=(1, 2, 5, 10, 20, 60, 300),
            registry=registry,
        )
