"""Cases for the cache write in a format: for the format itself, and for a rope variant that declares it."""

from dataclasses import dataclass, replace

import numpy as np

from cupyengine.device import Device, HostArray, bfloat16, float16, float32
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Helper, normal
from cupyengine.ops.cases.cache import RopeCase
from cupyengine.ops.cases.paging import keys_and_values, planes_of, stored
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.planes import Plane
from cupyengine.ops.small.rope import RopeSpec

_SLACK = 1.05
"""A row may differ from NumPy's, as it will at a tie, if its error is at most this many times NumPy's."""


@dataclass(frozen=True)
class EncodeCase(RopeCase):
    """The spec has a format."""

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, arrays = self.spec, super().arrays(rng)
        heads = arrays["qkv"].reshape(len(arrays["qkv"]), -1, spec.head_dim)[:, spec.num_heads :]
        # Keys and values that are all zero, very small, and beyond what eight bits hold without a scale.
        heads *= rng.choice([0, 1e-3, 1, 1, 1, 300], (*heads.shape[:2], 1)).astype(spec.dtype)
        return arrays | stored(spec.kv_format, arrays["k_blocks"], arrays["v_blocks"])

    def expected(self, arrays: Arrays) -> Arrays:
        exact = self._exact(arrays)
        return {"q": exact["q"]} | stored(self.spec.kv_format, exact["k_blocks"], exact["v_blocks"])

    def accepted(self, arrays: Arrays, got: Arrays) -> Arrays:
        exact, expected = self._exact(arrays), self.expected(arrays)
        rows = np.concatenate([exact["k_blocks"], exact["v_blocks"]], axis=-1)
        with np.errstate(all="ignore"):  # the unused rows are NaN, and so are never as good
            kernels, numpys = (
                _norms(np.concatenate(keys_and_values(self.spec.kv_format, each), axis=-1) - rows)
                for each in (got, expected)
            )
            as_good = (kernels <= _SLACK * numpys + 1e-6 * _norms(rows)).all(-1)
        for name in planes_of(expected):
            expected[f"{name}_blocks"][as_good] = got[f"{name}_blocks"][as_good]
        return expected

    def _exact(self, arrays: Arrays) -> Arrays:
        """With the cache in float64."""
        shape = (*arrays["k_blocks"].shape[:3], self.spec.head_dim)
        return super().expected(arrays | dict.fromkeys(("k_blocks", "v_blocks"), np.full(shape, np.nan)))


@dataclass(frozen=True)
class FormatCase(EncodeCase):
    """The format is the variant under test, and the bundled rope variant launches its kernel."""

    def for_variant(self, build: Build) -> Case:
        return replace(self, spec=replace(self.spec, kv_format=build()))

    def flaw(self) -> str | None:
        form, size = self.spec.kv_format, self.spec.head_dim
        assert form
        keys, values = normal(np.random.default_rng(0), (2, 256, size), float32)
        planes, encoded = form.planes(size), form.encode(keys, values)
        if not planes.keys() >= {"k", "v"}:
            return f"planes() must have `k` and `v`, but has {', '.join(planes)}"
        if (found := {name: Plane(rows.dtype, rows.shape[1:]) for name, rows in encoded.items()}) != planes:
            return f"encode() gives rows of {found}, but planes() has {planes}"
        pairs = zip(form.decode(encoded), (keys, values), strict=True)
        error = np.max(
            [np.linalg.norm(wide(back) - x, axis=-1) / np.linalg.norm(x, axis=-1) for back, x in pairs]
        )
        if not error <= form.error_bound:
            return f"decode(encode(x)) loses {error:.2g} of a row's norm; `error_bound` is {form.error_bound}"
        return None

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        return super().bind(lambda *_: helper("rope", self.spec), helper, device, buffers)


def _norms(keys_then_values: HostArray) -> HostArray:
    """Of each row's key and of its value: [..., 2]."""
    norms: HostArray = np.linalg.norm(keys_then_values.reshape(*keys_then_values.shape[:-1], 2, -1), axis=-1)
    return norms


_SPECS = (
    RopeSpec(float16, 15, 5, 64),
    RopeSpec(bfloat16, 2, 1, 256, block_size=32),
    RopeSpec(float32, 7, 7, 80, block_size=5, unrotated_dims=60),
)
_LENGTHS = (0, 1, 17, 40, 300), (1, 1, 17, 9, 1)


def cases() -> list[Case]:
    return [FormatCase(spec, *_LENGTHS, head_norms=norms) for spec in _SPECS for norms in (False, True)]


def rope_cases(kv_format: KvFormat) -> list[Case]:
    return [EncodeCase(replace(_SPECS[0], kv_format=kv_format), *_LENGTHS)]
