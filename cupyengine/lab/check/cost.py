"""Formats a kernel's memory counts as text, with its registers and spills on each card from NVRTC."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from cupyengine.device import Device
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.cuda.nvrtc import Cubin, compile_cubin, compile_cubins
from cupyengine.device.sanitizer.counts import Counts, Space
from cupyengine.device.source.sources import Source
from cupyengine.errors import KernelError

_WORST_PLACES = 3
_cubins: dict[object, dict[str, Cubin]] = {}


class NotForGpu(KernelError):
    """NVRTC refuses a kernel for every card."""


def count_lines(kernels: Sequence[Counts], minimum: int | None) -> Iterator[str]:
    if kernels and minimum:
        moved = sum(counts.moved for counts in kernels)
        yield f"global memory: {moved:,} bytes moved, {moved / minimum:.2f} times the minimum of {minimum:,}"
    for counts in kernels:
        yield f"kernel {counts.kernel}" + (
            f", over {counts.launches} launches" if counts.launches > 1 else ""
        )
        if counts.requested:
            requests = f"{counts.requests[Space.GLOBAL]:,} requests for {counts.requested:,} bytes"
            yield f"  global: {counts.moved:,} bytes moved; {requests}"
            share = counts.used / counts.requested
            where = f"; most of the rest at {_worst(counts.unused_at)}" if share < 0.9 else ""
            yield f"  coalescing: {share:.0%} of the requested bytes are used{where}"
        if requests_made := counts.requests[Space.SHARED]:
            where = f", most at {_worst(counts.conflicts_at)}" if counts.conflicts else ""
            yield f"  shared: {requests_made:,} requests; {counts.conflicts:,} bank conflicts{where}"
        if requests_made := counts.requests[Space.CONSTANT]:
            yield f"  constant: {requests_made:,} requests; {counts.constant_replays:,} replays"
    if kernels and is_clang(find_compiler() or ""):
        yield "Clang splits vector accesses, which inflates requests and conflicts; CXX=g++ does not."


def _worst(by_place: Counter[str]) -> str:
    most = by_place.most_common(_WORST_PLACES)
    return ", ".join(place for place, count in most if 10 * count >= most[0][1])


def variant_resources(launch: Callable[[Device], str | None]) -> list[str]:
    """`launch` runs the variant on a device, or says why it cannot. Raises NotForGpu."""
    rows: dict[str, dict[int, Cubin | str]] = {}
    dynamic: dict[tuple[str, int], int] = {}
    left_out = []
    for arch in CARDS:
        card = DryRun(arch)
        try:
            why = launch(card)
        except KernelError as error:
            why = str(error)
        if why:
            left_out.append(f"not on sm_{arch}: {why}")
        launched = [kernel for kernel in card.kernels if kernel.threads]
        for kernel in launched:
            name, source = kernel.signature.name, kernel.source
            siblings = [each.signature.name for each in launched if each.source == source]
            rows.setdefault(name, {})[arch] = cubin_or_error(source, name, arch, siblings)
            dynamic[name, arch] = kernel.dynamic_shared
    for built in rows.values():
        if all(isinstance(cubin, str) for cubin in built.values()):
            raise NotForGpu(built[max(built)])
    return [*_table(rows, dynamic), *left_out]


def file_resources(source: Source, name: str, siblings: Sequence[str]) -> list[str]:
    """Dynamic shared memory is the host code's choice, and is left out."""
    return list(_table({name: {arch: cubin_or_error(source, name, arch, siblings) for arch in CARDS}}, {}))


def cubin_or_error(source: Source, name: str, arch: int, siblings: Sequence[str] = ()) -> Cubin | str:
    """`siblings` are the kernels that will be asked of this source. One compile serves them all."""
    built = _cubins.setdefault((source.text, source.options, arch), {})
    if not built and len(siblings) > 1:
        with suppress(KernelError):  # then each is compiled alone, and gets its own error
            built.update(zip(siblings, compile_cubins(source, siblings, arch), strict=True))
    try:
        return built.get(name) or built.setdefault(name, compile_cubin(source, name, arch))
    except KernelError as error:
        return str(error)


def _table(rows: dict[str, dict[int, Cubin | str]], dynamic: dict[tuple[str, int], int]) -> Iterator[str]:
    for name, by_arch in rows.items():
        built = {arch: cubin for arch, cubin in by_arch.items() if isinstance(cubin, Cubin)}
        if built:
            yield f"kernel {name}, by NVRTC"
            figures = {
                "card": [f"sm_{arch}" for arch in built],
                "registers": [str(cubin.registers) for cubin in built.values()],
                "spilled bytes": [str(cubin.spill_bytes) for cubin in built.values()],
                "shared bytes": [str(c.static_shared + dynamic.get((name, a), 0)) for a, c in built.items()],
            }
            yield from (f"  {what:<14}{''.join(f'{n:>8}' for n in row)}" for what, row in figures.items())
        if refused := [cubin for cubin in by_arch.values() if isinstance(cubin, str)]:
            yield f"kernel {name} may not run on a GPU:"
            yield from (f"  {line}" for line in refused[-1].splitlines())
