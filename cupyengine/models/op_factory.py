"""Builds a model's operations from the variants that the options ask for."""

from dataclasses import replace
from functools import partial
from typing import Any

from cupyengine.cache.retention import Retention
from cupyengine.config.options import Options
from cupyengine.device import Array, Device, DType
from cupyengine.errors import InputError
from cupyengine.models.attention_pair import AttentionPair
from cupyengine.models.loading.weights import Reordered, Weight
from cupyengine.models.projection import (
    AfterNorm,
    AfterReordering,
    BeforeActivation,
    Product,
    Projection,
    Scratch,
)
from cupyengine.models.retention import require_state_is_kept, under_policy
from cupyengine.models.speculation import MOST_DRAFTS, refuse_drafts, require_verifies_drafts
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.conv import ConvSpec
from cupyengine.ops.linear import LinearSpec
from cupyengine.ops.small.activation import Activation
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.ops.small.permute import PermuteSpec
from cupyengine.ops.small.rope import Rope, RopeSpec
from cupyengine.registry.choice import Choice, Wanted, choose, choose_kv_format
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from cupyengine.variant import Limits

MOST_GRAPHED_TOKENS = 1024
_FEW_ROWS = 128  # up to here, expanding a packed weight for cuBLAS moves more bytes than the product is worth


class OpFactory:
    """Owns a model's operations: it chooses each one's variant, builds it once, and records the choice."""

    def __init__(
        self,
        registry: Registry,
        options: Options,
        device: Device,
        dtype: DType,
        limits: Limits,
        retention: Retention,
    ) -> None:
        self.device, self.dtype, self.limits = device, dtype, limits
        self.attentions: dict[AttentionSpec, AttentionPair] = {}
        self.chosen: dict[str, list[Wanted]] = {}
        """By role, each distinct variant in use."""
        self.uncapturable: dict[str, None] = {}
        """The variants that keep a decode step out of a graph."""
        self.without_mixed_graphs: set[str] = set()
        """The kinds of which a graph has a variant that lacks this feature."""
        self.layer_weights = 0
        """The elements of all the projections but the head."""
        self.decode_queries = 1 + options.drafts_per_seq
        self.max_sampled_rows = limits.max_num_seqs + min(
            limits.max_num_seqs * options.drafts_per_seq, MOST_DRAFTS
        )
        self._registry, self._options = registry, options
        self._retention = retention
        self._built: dict[tuple[str, Any], Any] = {}
        self._foreign_in_graphs = False
        self.kv_format = choose_kv_format(registry, options.kv_cache_dtype)

    def operation(self, kind: str, spec: Any, *, rows: int = 0) -> Any:
        """The one instance that serves this kind and spec. `rows` takes the place of `max_num_seqs`."""
        if (kind, spec) not in self._built:
            if isinstance(spec, ConvSpec):
                require_state_is_kept(spec, self._retention)
                if self.decode_queries > 1:
                    refuse_drafts(
                        "rejected drafts would stay in the state of this hybrid model's convolutions"
                    )
            choice = self._choose(kind, self._options.wanted(kind), spec)
            self._note(kind, choice, in_graphs=KINDS[kind].in_graphs)
            limits = replace(self.limits, max_num_seqs=rows or self.limits.max_num_seqs)
            self._built[kind, spec] = choice(self.device, spec, limits)
        return self._built[kind, spec]

    def norm(self, spec: NormSpec, weight: Array, bias: Array | None = None) -> NormLayer:
        return NormLayer(self.operation("norm", spec), weight, bias)

    def rope(self, spec: RopeSpec) -> Rope:
        """It runs the cache format's kernel, so the format must take these shapes too."""
        if spec.kv_format:
            self._note(
                "kv_format", self._choose("kv_format", self._options.kv_cache_dtype, spec), in_graphs=False
            )
        rope: Rope = self.operation("rope", spec)
        return rope

    def attention(self, spec: AttentionSpec) -> AttentionPair:
        spec = replace(under_policy(spec, self._retention), decode_queries=self.decode_queries)
        if 0 < spec.window < self.limits.max_model_len and all(
            "missing_blocks"
            in self._choose("attention", self._options.attention_for(phase), spec).variant.features
            for phase in ("decode", "prefill")
        ):
            spec = replace(spec, missing_blocks=True)  # so that the blocks behind the window can be freed
        if spec not in self.attentions:
            decode, prefill = (
                self._choose("attention", self._options.attention_for(phase), spec)
                for phase in ("decode", "prefill")
            )
            if prefill.variant.decode_only:
                name = prefill.variant.name
                raise InputError(
                    f"attention {name!r} is decode only; use `attention: {{decode: {name}, prefill: auto}}`"
                )
            self._note("attention.decode", decode, in_graphs=True)
            first = decode(self.device, spec, self.limits)
            second = first if prefill == decode else prefill(self.device, spec, self.limits)
            self._note("attention.prefill", prefill, in_graphs=bool(second.block_planes))  # it updates them
            self.attentions[spec] = AttentionPair(spec, first, second)
            if self.decode_queries > 1:
                require_verifies_drafts(self.attentions[spec])
        return self.attentions[spec]

    def fuse(self, rope: Rope, attention: AttentionPair) -> AttentionPair | None:
        """`attention`, if its decode kernel can do `rope`'s work. A user's variant always runs as written."""
        foreign = any(self._registry.is_foreign(type(each)) for each in (rope, attention.decode))
        return attention if rope.name == "kernel" and not foreign and attention.fuse_rope(rope.spec) else None

    def linear(
        self,
        weight: Weight,
        bias: Array | None = None,
        norm: NormLayer | None = None,
        activation: Activation | None = None,
        *,
        rows: int | None = None,
    ) -> Projection:
        """`rows` is the most that it will be given, if that is not a whole step's tokens."""
        most = rows or self.limits.max_num_batched_tokens
        scratch = partial(Scratch, self.device, self.dtype, most)
        if isinstance(weight, Reordered):
            if norm:
                self._reorder(norm, weight.order)
            inner, k = self.linear(weight.weight, bias, norm, activation, rows=rows), len(weight.order)
            permute = self.operation("permute", PermuteSpec(self.dtype, k))
            return AfterReordering(permute, weight.order, scratch("reordered", k), inner)
        # A `linear` variant may fold these two in, and never call them. Any but the bundled ones must run.
        if norm and norm.operation.name != "kernel":
            inner = self.linear(weight, bias, None, activation, rows=rows)
            return AfterNorm(norm, scratch("normed", norm.spec.size), inner)
        if activation and activation.name != "kernel":
            inner = self.linear(weight, bias, norm, None, rows=rows)
            return BeforeActivation(activation, scratch("product", activation.spec.input_size), inner)

        spec = LinearSpec.of(weight, bias, norm, activation)
        choice = self._choose("linear", self._options.linear, spec)
        for_graphs = self._for_graphs(choice, spec)
        self._note("linear", choice, in_graphs=False)
        self._note("linear", for_graphs, in_graphs=True)

        eager = graphed = choice(self.device, weight, bias, norm, activation)
        eager.reserve(most)
        if for_graphs != choice:
            graphed = for_graphs(self.device, weight, bias, norm, activation)
            graphed.reserve(rows or min(most, MOST_GRAPHED_TOKENS))
        self.layer_weights += 0 if rows else spec.n * spec.k
        return Product(eager, graphed, _FEW_ROWS if spec.packing else 0)

    def _reorder(self, norm: NormLayer, order: Array) -> None:
        """A norm does not mind the order of a row, as long as its weights follow."""
        device, places = self.device, self.device.to_host(order)
        for vector in (norm.weight, norm.bias):
            if vector is not None:
                device.write(vector, device.to_host(vector)[places])

    @property
    def wants_graphs(self) -> bool:
        """
        Unless `linear` is named, the CPU device captures only bundled variants. A user's may have been
        written there with Python in its `run`, which a replay would skip. With no compiler, it captures none.
        """
        options, card = self._options, self.device.capabilities
        by_default = card.cupy or (card.native_product and not self._foreign_in_graphs)
        return not options.enforce_eager and (options.linear != "auto" or by_default)

    def _for_graphs(self, choice: Choice, spec: LinearSpec) -> Choice:
        packed_on_a_card = spec.packing and self.device.capabilities.cupy  # for eager steps of few rows too
        if self._options.linear != "auto" or not (self.wants_graphs or packed_on_a_card):
            return choice
        try:
            return choose(self._registry, "linear", "auto", self.device, spec, capturable=True)
        except InputError:
            return choice  # which the runner reports as the reason for eager steps

    def _choose(self, kind: str, wanted: Wanted, spec: Any) -> Choice:
        return choose(self._registry, kind, wanted, self.device, spec)

    def _note(self, role: str, choice: Choice, *, in_graphs: bool) -> None:
        if choice.as_config() not in self.chosen.setdefault(role, []):
            self.chosen[role].append(choice.as_config())
        if not in_graphs:
            return
        self._foreign_in_graphs |= self._registry.is_foreign(choice.variant)
        if "mixed_graphs" not in choice.variant.features:
            self.without_mixed_graphs.add(choice.variant.kind)
        if not choice.variant.capturable:
            self.uncapturable[f"{choice.variant.kind} {choice.variant.name!r}"] = None
