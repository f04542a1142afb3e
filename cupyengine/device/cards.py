"""The cards that kernels are built for, as far as a kernel's configuration depends on them."""

from cupyengine.device.base import Capabilities

_KIB = 1024

CARDS = {
    75: Capabilities(75, 40, 64 * _KIB, 64 * _KIB),  # T4
    80: Capabilities(80, 108, 163 * _KIB, 164 * _KIB),  # A100
    86: Capabilities(86, 82, 99 * _KIB, 100 * _KIB),  # RTX 3090
    89: Capabilities(89, 128, 99 * _KIB, 100 * _KIB),  # RTX 4090
    90: Capabilities(90, 132, 227 * _KIB, 228 * _KIB),  # H100
    120: Capabilities(120, 170, 99 * _KIB, 100 * _KIB),  # RTX 5090
}

STATIC_SHARED_LIMIT = 48 * _KIB
CONSTANT_LIMIT = 64 * _KIB
DEPENDENT_LAUNCH_ARCH = 90
"""The first with programmatic dependent launch."""
