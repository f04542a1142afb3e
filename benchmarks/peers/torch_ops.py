"""torch's attention and convolutions, and FlashInfer. On a GPU each call is a replay of torch's own graph."""

import importlib.util

import numpy as np

from cupyengine.lab.bench.kinds.base import NotApplicable
from cupyengine.lab.bench.peers import Peer
from cupyengine.plugin import Attention, Conv, Conv1d, bfloat16, float16


class OnTorch(Peer):
    def stage(self, *operands):
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # it would fail the float32 check
        if self.device.capabilities.emulated:
            return self.arrange(torch, *operands)

        import cupy

        # On the stream whose events do the timing.
        torch.cuda.set_stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr))
        work, deliver = self.arrange(torch, *operands)
        work()  # libraries choose their kernels and allocate at the first call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = work()

        def replay(keep=work):  # a graph does not keep its inputs alive
            graph.replay()
            return result

        return replay, deliver

    def tensor(self, array):
        """From a device array, or from one on the host."""
        import torch

        host = np.ascontiguousarray(array if isinstance(array, np.ndarray) else self.device.to_host(array))
        tensor = torch.from_numpy(host.view(np.uint8)).view(getattr(torch, host.dtype.name))
        return tensor.to(self.device.name)

    def host(self, tensor):
        return tensor.float().cpu().numpy().astype(self.spec.dtype)

    def write(self, array, tensor):
        self.device.write(array, self.host(tensor).reshape(array.shape))


def one_length(lengths):
    if len(set(lengths.tolist())) > 1:
        raise NotApplicable("it takes sequences of one length")
    return int(lengths[0])


class Sdpa(OnTorch, Attention):
    """`scaled_dot_product_attention`, on keys and values that are gathered out of their blocks beforehand."""

    dtypes = (bfloat16, float16)

    @classmethod
    def unsupported(cls, device, spec):
        if spec.window:
            return "it has no sliding window"
        return "it needs sm_80 or later" if device.capabilities.arch < 80 else None

    def arrange(self, torch, batch, q, k_blocks, v_blocks, out):
        from torch.nn.attention import SDPBackend, sdpa_kernel

        spec, seqs = self.spec, batch.num_seqs
        queries, length = one_length(batch.host_query_lens), one_length(batch.host_kv_lens)
        tables = self.tensor(batch.block_tables).long()
        k, v = (
            self.tensor(blocks)[tables].transpose(1, 2).flatten(2, 3)[:, :, :length].contiguous()
            for blocks in (k_blocks, v_blocks)
        )
        if decode := queries == 1:  # a group's queries become rows of one head, so its keys are read once
            query = self.tensor(q).view(seqs, spec.num_kv_heads, spec.group, spec.head_dim)
        else:
            query = self.tensor(q).view(seqs, queries, spec.num_heads, spec.head_dim).transpose(1, 2)

        def work():
            with sdpa_kernel(getattr(SDPBackend, self.backend)):
                attend = torch.nn.functional.scaled_dot_product_attention
                return attend(query, k, v, is_causal=not decode, enable_gqa=not decode)

        return work, lambda result: self.write(out, result if decode else result.transpose(1, 2))


class TorchFlash(Sdpa):
    name = "torch_flash"
    backend = "FLASH_ATTENTION"


class TorchCudnn(Sdpa):
    name = "torch_cudnn"
    backend = "CUDNN_ATTENTION"

    @classmethod
    def unsupported(cls, device, spec):
        return "it needs a GPU" if device.capabilities.emulated else super().unsupported(device, spec)


class FlashInfer(OnTorch, Attention):
    """On the same blocks, whose layout is its `HND`. Its `plan` is left out of the time, as ours is."""

    name = "flashinfer"
    dtypes = (bfloat16, float16)

    @classmethod
    def unsupported(cls, device, spec):
        return "it needs a GPU" if device.capabilities.emulated else None

    def arrange(self, torch, batch, q, k_blocks, v_blocks, out):
        import flashinfer

        spec, lengths = self.spec, batch.host_kv_lens
        counts, tables = -(-lengths // spec.block_size), self.device.to_host(batch.block_tables)
        pages = (
            np.append(0, counts.cumsum()),
            tables[np.arange(tables.shape[1]) < counts[:, None]],
            (lengths - 1) % spec.block_size + 1,
        )
        layout = [self.tensor(part.astype(np.int32)) for part in pages]
        layout += [spec.num_heads, spec.num_kv_heads, spec.head_dim, spec.block_size]
        query, cache = (
            self.tensor(q),
            tuple(self.tensor(blocks).nan_to_num() for blocks in (k_blocks, v_blocks)),
        )
        settings = {"window_left": spec.window - 1, "q_data_type": query.dtype, "kv_data_type": query.dtype}
        workspace = torch.zeros(2**27, dtype=torch.uint8, device=query.device)
        if batch.decode_only:
            tensor_cores = spec.group >= 4
            wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
                workspace, "HND", use_tensor_cores=tensor_cores
            )
            wrapper.plan(*layout, **settings)
        else:
            wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "HND")
            wrapper.plan(self.tensor(batch.host_query_starts.copy()), *layout, causal=True, **settings)
        return lambda: wrapper.run(query, cache), lambda result: self.write(out, result)


class TorchConv1d(OnTorch, Conv1d):
    name = "torch"

    def arrange(self, torch, x, taps, out):
        spec, signals, weight = self.spec, self.tensor(x)[:, None], self.tensor(taps)[None, None]
        right = out.shape[1] + spec.taps - 1 - x.shape[1] - spec.left
        padded = torch.nn.functional.pad(signals, (spec.left, right))
        return lambda: torch.nn.functional.conv1d(padded, weight), lambda result: self.write(out, result)


class TorchConv(OnTorch, Conv):
    """A grouped `conv1d` on [sequence, channel, token], with its history at hand and no rings to write."""

    name = "torch"

    def arrange(self, torch, batch, x, taps, bias, rings, out):
        spec, functional, history = self.spec, torch.nn.functional, self.spec.width - 1
        queries, length = one_length(batch.host_query_lens), one_length(batch.host_kv_lens)
        state, tables = self.device.to_host(rings), self.device.to_host(batch.block_tables)

        def rows(positions):
            return tables[:, positions // spec.block_size], positions % history

        def dense(tokens):
            return tokens.reshape(batch.num_seqs, -1, spec.channels).transpose(1, 2).contiguous()

        first = length - queries
        past = dense(self.tensor(state[rows(np.arange(max(first - history, 0), first))])) if first else None
        padding = max(history - first, 0)
        parts = [dense(part) for part in self.tensor(x).split(spec.channels, dim=1)]
        weight, shift = self.tensor(taps).T[:, None].contiguous(), None if bias is None else self.tensor(bias)

        def work():
            inputs = parts[0] * parts[2] if spec.gated else parts[0]
            seen = inputs if past is None else torch.cat([past, inputs], dim=2)
            total = functional.conv1d(seen, weight, shift, padding=padding, groups=spec.channels)[
                ..., :queries
            ]
            total = functional.silu(total) if spec.silu else total
            return parts[1] * total if spec.gated else total, inputs

        def deliver(result):
            self.write(out, result[0].transpose(1, 2))
            inputs = self.host(result[1].transpose(1, 2))
            for at in range(queries):
                state[rows(np.array(first + at))] = inputs[:, at]
            self.device.write(rings, state)

        return work, deliver


PEERS = [TorchFlash, TorchCudnn, TorchConv1d, TorchConv] if importlib.util.find_spec("torch") else []
PEERS += [FlashInfer] if importlib.util.find_spec("flashinfer") else []
