"""`cupy.convolve`, which chooses between a direct sum and an FFT."""

import importlib.util

import numpy as np

from cupyengine.device.detect import probe_driver
from cupyengine.lab.bench.peers import Peer
from cupyengine.plugin import Conv1d, float32


class CupyConvolve(Peer, Conv1d):
    """It takes one signal, so the batch is padded and laid end to end beforehand, to make one call."""

    name = "cupy"
    dtypes = (float32,)

    @classmethod
    def unsupported(cls, device, spec):
        if not device.capabilities.cupy:
            return "it needs a GPU"
        import cupy

        try:
            _ = cupy.cuda.cufft
        except ImportError:
            return "it needs cuFFT, which comes with CuPy's `ctk` extra"
        return None

    def stage(self, x, taps, out):
        import cupy

        spec, (signals, length), outputs = self.spec, x.shape, out.shape[1]
        stride = outputs + spec.taps - 1
        padded = np.pad(self.device.to_host(x), ((0, 0), (spec.left, stride - length - spec.left)))
        joined = cupy.asarray(np.pad(padded.ravel(), (0, spec.taps - 1)))
        flipped = cupy.asarray(self.device.to_host(taps)[::-1].copy())

        def deliver(result):
            self.device.write(out, cupy.asnumpy(result).reshape(signals, stride)[:, :outputs].astype(float32))

        return lambda: cupy.convolve(joined, flipped, "valid"), deliver


PEERS = [CupyConvolve] if importlib.util.find_spec("cupy") and probe_driver()[0] else []
