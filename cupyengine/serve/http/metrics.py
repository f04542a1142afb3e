"""What `/metrics` reports."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from cupyengine.engine.engine import Engine

_PREFIX = "cupyengine_"
_SECONDS = tuple(digit * 10**power / 1000 for power in range(5) for digit in (1, 2, 5))  # 1 ms to 50 s

_Reading = tuple[type[CounterMetricFamily] | type[GaugeMetricFamily], str, str, int]


class Metrics(Collector):
    """The engine's thread takes a reading after each step, so that a scrape never touches the engine."""

    def __init__(self, engine: Engine) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            _PREFIX + "requests", "Completion and chat requests that ended.", ["outcome"], registry=registry
        )
        self.choices_open = Gauge(
            _PREFIX + "choices_open", "Choices that count towards the queue's limit.", registry=registry
        )
        self._ttft, self._tpot = (
            Histogram(_PREFIX + name, meaning, buckets=_SECONDS, registry=registry)
            for name, meaning in (
                ("ttft_seconds", "From a prompt's arrival at the engine to its first token."),
                ("tpot_seconds", "A prompt's mean time for each further token."),
            )
        )
        for outcome in ("answered", "refused", "disconnected", "failed"):
            self._requests.labels(outcome)
        self.observe(engine)
        registry.register(self)

    def count(self, outcome: str) -> None:
        self._requests.labels(outcome).inc()

    def observe(self, engine: Engine) -> None:
        stats, scheduler = engine.stats, engine.scheduler
        for histogram, times in ((self._ttft, stats.ttft_s), (self._tpot, stats.tpot_s)):
            while times:  # emptied, or they would grow for as long as the server runs
                histogram.observe(times.pop())
        total, level = CounterMetricFamily, GaugeMetricFamily
        self._readings: tuple[_Reading, ...] = (
            (total, "prompt_tokens", "Tokens of prompts that ended.", stats.prompt_tokens),
            (total, "cached_tokens", "Those of them that were found in the cache.", stats.cached_tokens),
            (total, "output_tokens", "Tokens generated for prompts that ended.", stats.output_tokens),
            (total, "steps", "Batches computed.", stats.kv_usage.steps),
            (total, "preemptions", "Sequences that had to give up their blocks.", stats.preemptions),
            (level, "sequences_running", "Sequences that hold blocks.", len(scheduler.running)),
            (level, "sequences_waiting", "Sequences in the queue.", len(scheduler.waiting)),
            (level, "blocks_used", "KV blocks that sequences hold.", scheduler.allocator.usage().used),
            (level, "blocks", "KV blocks in the pool.", scheduler.limits.num_blocks),
        )

    def collect(self) -> Iterator[Metric]:
        for family, name, meaning, value in self._readings:
            yield family(_PREFIX + name, meaning, value=value)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
