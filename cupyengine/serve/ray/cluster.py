"""Starts a local Ray or joins a cluster, and decides what each replica takes of it."""

import importlib
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray
import ray.data

from cupyengine.device.detect import probe_driver
from cupyengine.errors import InputError
from cupyengine.extras import how_to_install
from cupyengine.io.terminal import tell
from cupyengine.runs.run_config import RunConfig

_CONNECT_TIMEOUT_S = 10
_OBJECT_STORE_BYTES = 2**30  # only prompts and rows pass through it, and Ray would take 30% of the memory


class Notices:
    """Such as that a worker has died. Ray would print a page of it to standard output, among the results."""

    def __init__(self) -> None:
        self._muted = False

    def __call__(self, notice: dict[str, Any], *_: object, **__: object) -> None:
        for line in () if self._muted else notice["lines"]:
            tell(f"Ray: {line.partition('. ')[0].strip()}")

    def mute(self) -> None:
        """Before giving up a run, whose cancelled tasks Ray may report as failed."""
        self._muted = True


@contextmanager
def connected(run: RunConfig) -> Iterator[Notices]:
    """A Ray that is started here ends here. A cluster is only left."""
    notices = Notices()
    with ExitStack() as stack:
        # At every start, Ray's core would print an error about how Ray Data itself makes its actors.
        _set_variable(stack, "RAY_BACKEND_LOG_LEVEL", os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"))
        _replace(stack, "ray._private.worker", "print_to_stdstream", notices)
        stack.callback(ray.shutdown)
        stack.callback(notices.mute)
        if run.ray_address:
            _join(run, run.ray_address)
        else:
            _keep_to_loopback(stack)
            ray.init(
                "local",
                num_cpus=max(os.cpu_count() or 1, run.replicas),
                num_gpus=0 if run.device == "cpu" else probe_driver()[0],
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        _quieten_ray_data()
        yield notices


def gpus_each(run: RunConfig) -> int:
    """1 or 0. Ray would wait for ever for what it lacks, so that is refused here."""
    resources = ray.cluster_resources()
    gpus, cpus = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
    each = int(run.device == "cuda" or (run.device == "auto" and gpus > 0))
    for kind, wanted, present in (("GPU", each * run.replicas, gpus), ("CPU", run.replicas, cpus)):
        if wanted > present:
            where = "the cluster" if run.ray_address else "this machine"
            problem = f"replicas: each of the {run.replicas} needs a {kind}, and {where} has {present}"
            raise run.error(("replicas",), problem)
    return each


def _keep_to_loopback(stack: ExitStack) -> None:
    """
    Without clusters, Ray listens on loopback, and does not find its own address by way of a public one.
    Its API server asks cloud metadata addresses where it runs, even with the dashboard and usage
    statistics off. No option stops that, and nothing here needs that process, so it is not started.
    """
    _set_variable(stack, "RAY_USAGE_STATS_ENABLED", "0")
    _set_variable(stack, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    _replace(stack, "ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False)  # read at import
    _replace(stack, "ray._private.services", "start_api_server", lambda *_, **__: ("", None))


def _replace(stack: ExitStack, module: str, name: str, value: object) -> None:
    """Until the stack closes. The name is private to Ray, so pyproject.toml allows only tested releases."""
    try:
        owner = importlib.import_module(module)
        stack.callback(setattr, owner, name, getattr(owner, name))
    except (ImportError, AttributeError):
        raise InputError(
            f"Ray {ray.__version__} has no {module}.{name}, without which it cannot be kept quiet and on "
            f"loopback; for a tested release, {how_to_install('ray')}"
        ) from None
    setattr(owner, name, value)


def _set_variable(stack: ExitStack, name: str, value: str) -> None:
    """Until the stack closes."""
    if name in os.environ:
        stack.callback(os.environ.update, {name: os.environ[name]})
    else:
        stack.callback(os.environ.pop, name, None)
    os.environ[name] = value


def _join(run: RunConfig, address: str) -> None:
    try:
        if address != "auto":  # Ray itself tries a dead address for many minutes
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_TIMEOUT_S).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise run.error(("ray_address",), f"ray_address: cannot join Ray at {address}: {error}") from None


def _quieten_ray_data() -> None:
    """The run has its own progress bar, and reports failures itself. Ray Data's log file still has it all."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if "console" in (handler.name or ""):
            handler.setLevel(logging.CRITICAL)
