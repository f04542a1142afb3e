"""The tensors in which each checkpoint format stores a quantised matrix. All mean `(code - zero) * scale`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.errors import InputError
from cupyengine.models.loading.weights import FLOAT_TYPES, Checkpoint
from cupyengine.models.quantization.scheme import Scheme, Setting
from cupyengine.variant import ceil_div

_BITS = {"int4": 4, "int8": 8}
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # a word holds rows 0, 2, 4, 6, 1, 3, 5, 7


@dataclass(frozen=True)
class StoredMatrix:
    """A module's weight [N, K], with its format's conventions undone."""

    format: str
    group: int
    codes: Callable[[slice], HostArray]
    """Some of its rows, as an unsigned byte per weight. The first is a multiple of 8."""
    scales: HostArray
    """[N, group]"""
    zeros: HostArray | None
    group_of: HostArray | None = None
    """Each column's group, where the checkpoint lists them."""


class Module:
    """Owns the reading of one module's tensors, and holds each to the config."""

    def __init__(self, checkpoint: Checkpoint, scheme: Scheme, name: str, n: int, k: int) -> None:
        self._checkpoint, self._scheme = checkpoint, scheme
        self._name, self._n, self._k = name, n, k

    def read(self) -> StoredMatrix:
        return {"awq": self._awq, "gptq": self._gptq}.get(self._scheme.method, self._by_rows)()

    def _awq(self) -> StoredMatrix:
        """`qweight` [K, N / 8], `qzeros` [group, N / 8] and `scales` [group, N]."""
        n, k = self._n, self._k
        setting, scales = self._scales("int4", self._tensor("scales", None).T, "scales")

        def rows_of(words: HostArray) -> HostArray:
            nibbles = _fields(words.T, 4).reshape(-1, len(words), 8)  # [N / 8, K, place]
            return nibbles.swapaxes(1, 2)[:, _AWQ_PLACES].reshape(-1, len(words))

        words = self._tensor("qweight", (k, ceil_div(n, 8)), "I32")
        zeros = rows_of(self._tensor("qzeros", (scales.shape[1], ceil_div(n, 8)), "I32"))[:n]

        def codes(rows: slice) -> HostArray:
            return rows_of(words[:, rows.start // 8 : ceil_div(rows.stop, 8)])[: rows.stop - rows.start]

        return StoredMatrix("int4", setting.group, codes, scales, zeros)

    def _gptq(self) -> StoredMatrix:
        """`qweight` [K * bits / 32, N], `qzeros` [group, N * bits / 32], `scales` [group, N] and `g_idx`."""
        words = self._tensor("qweight", None, "I32").T
        kind = self._integer_format(words, "qweight")
        setting, scales = self._scales(kind, self._tensor("scales", None).T, "scales")
        bits = _BITS[kind]
        stored = self._tensor("qzeros", (scales.shape[1], ceil_div(self._n * bits, 32)), "I32")
        if self._scheme.zeros_borrow:
            zeros = _fields(stored + np.int32(0x11111111 if bits == 4 else 0x01010101), bits)
        else:
            zeros = (_fields(stored, bits) + self._scheme.zeros_less_one) & (2**bits - 1)
        return StoredMatrix(
            kind,
            setting.group,
            lambda rows: _fields(words[rows], bits)[:, : self._k],
            scales,
            zeros.T[: self._n],
            self._group_of("g_idx", setting),
        )

    def _by_rows(self) -> StoredMatrix:
        """compressed-tensors and fp8: `weight` [N, K] or `weight_packed`, with `weight_scale`."""
        n, k, packed = self._n, self._k, self._has("weight_packed")
        if packed:
            words = self._tensor("weight_packed", None, "I32")
            kind = self._integer_format(words, "weight_packed")
        else:
            weight = self._tensor("weight", (n, k), "F8_E4M3", "I8")
            kind = "int8" if weight.dtype == np.int8 else "fp8"
            formats = {setting.format for setting in self._scheme.settings}
            if kind == "int8" and formats & set(_BITS) == {"int4"}:
                raise InputError(
                    f"{self._name}.weight is not packed; num_bits 4 is supported only as pack-quantized"
                )
        scale = "weight_scale_inv" if self._has("weight_scale_inv") else "weight_scale"  # both multiply
        stored = self._tensor(scale, None, *FLOAT_TYPES, "F8_E8M0")
        setting, scales = self._scales(kind, stored if stored.ndim > 1 else stored.reshape(-1, 1), scale)

        def codes(rows: slice) -> HostArray:
            if packed:
                return _fields(words[rows], _BITS[kind])[:, :k]
            found: HostArray = weight[rows].view(np.uint8)
            if kind == "fp8" and (found & 0x7F).max() == 0x7F:
                raise InputError(f"{self._name}.weight has a NaN")
            return found if kind == "fp8" else found ^ 0x80

        zeros = None if setting.symmetric else self._zero_points(setting, stored.shape)
        return StoredMatrix(
            kind, setting.group, codes, scales, zeros, self._group_of("weight_g_idx", setting)
        )

    def _zero_points(self, setting: Setting, shape: tuple[int, ...]) -> HostArray:
        """They are packed along N, unless they are signed bytes in the scales' shape."""
        bits, name = _BITS[setting.format], "weight_zero_point"
        if self._tensor(name, None, "I32", "I8").dtype == np.int8:
            signed = (
                self._tensor(name, shape, "I8")
                .astype(np.int16)
                .reshape(-1, ceil_div(self._k, setting.group or self._k))
            )
            return self._for_each_row(setting, (signed + 2 ** (bits - 1)).astype(np.uint8))
        words = self._tensor(name, (ceil_div(self._n * bits, 32), *shape[1:]), "I32")
        return _fields(words.T, bits).T[: self._n]

    def _integer_format(self, words: HostArray, tensor: str) -> str:
        for kind in (setting.format for setting in self._scheme.settings):
            if kind in _BITS and words.shape == (self._n, ceil_div(self._k * _BITS[kind], 32)):
                return kind
        raise self._misfit(tensor)

    def _scales(self, kind: str, scales: HostArray, tensor: str) -> tuple[Setting, HostArray]:
        """The setting that explains their shape, and a row of them for each row of the matrix."""
        n, k, has_zeros = self._n, self._k, self._has("weight_zero_point")
        # Settings may differ only in their zero points or act-order. The module's other tensors then decide.
        for setting in sorted(self._scheme.settings, key=lambda s: (s.symmetric == has_zeros, s.act_order)):
            shape = (ceil_div(n, setting.block or n), ceil_div(k, setting.group or k))
            if (setting.format, shape) == (kind, scales.shape):
                return setting, self._for_each_row(setting, scales.astype(float32))
        raise self._misfit(tensor)

    def _for_each_row(self, setting: Setting, by_block: HostArray) -> HostArray:
        return by_block[np.arange(self._n) // min(setting.block or self._n, self._n)]

    def _group_of(self, tensor: str, setting: Setting) -> HostArray | None:
        needed = setting.act_order and 0 < setting.group < self._k
        return self._tensor(tensor, (self._k,), "I32", "I64") if needed or self._has(tensor) else None

    def _has(self, tensor: str) -> bool:
        return self._checkpoint.has(f"{self._name}.{tensor}")

    def _tensor(self, tensor: str, shape: tuple[int, ...] | None, *types: str) -> HostArray:
        return self._checkpoint.read(f"{self._name}.{tensor}", shape, types or FLOAT_TYPES)

    def _misfit(self, tensor: str) -> InputError:
        return InputError(
            f"{self._name}.{tensor} does not fit a weight of [{self._n}, {self._k}] with the type, the bits "
            "and the group size that config.json's quantization_config gives"
        )


def _fields(words: HostArray, bits: int) -> HostArray:
    """Each row's int32 words as a byte per field, from their low ends."""
    packed: HostArray = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return packed
    pairs = packed.astype(np.uint16)
    return ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)
