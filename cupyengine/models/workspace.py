"""The memory of a forward pass."""

import math

from cupyengine.device import Array, Device, DType
from cupyengine.ops.batch import Batch


class Workspace:
    """Owns the activations, which are allocated once for the largest step. Users of a name share memory."""

    def __init__(self) -> None:
        self._widths: dict[str, int] = {}
        self._memory: dict[str, Array] = {}

    def reserve(self, name: str, width: int) -> None:
        """Asks for `width` elements a token."""
        self._widths[name] = max(self._widths.get(name, 0), width)

    def allocate(self, device: Device, dtype: DType, tokens: int) -> None:
        self._memory = {name: device.empty(tokens * width, dtype) for name, width in self._widths.items()}

    def view(self, name: str, *shape: int) -> Array:
        return self._memory[name][: math.prod(shape)].reshape(shape)


class ForwardContext:
    """One step's trip through the layers. It owns only that step's views of the workspace."""

    def __init__(self, batch: Batch, workspace: Workspace, graphed: bool) -> None:
        self.batch = batch
        self.graphed = graphed
        self._workspace = workspace
        self._views: dict[tuple[str, tuple[int, ...]], Array] = {}

    def buffer(self, name: str, *row_shape: int) -> Array:
        """A row per token of the step."""
        key = (name, row_shape)
        if key not in self._views:
            self._views[key] = self._workspace.view(name, self.batch.num_tokens, *row_shape)
        return self._views[key]
