"""Runs many one-line `asm` statements in one kernel, each on the same inputs, and gives back their bits."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

C_TYPES = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long"}
WIDTHS = {"h": 16, "r": 32, "l": 64}


@dataclass(frozen=True)
class Row:
    text: str
    """An instruction's name, or whole statements in which %0 is the result."""
    registers: str
    """A constraint letter for the result, and one for each operand."""
    expected: Callable
    arch: int = 75

    def asm(self):
        operands = ", ".join(f"%{index}" for index in range(len(self.registers)))
        statement = f"{{ {self.text} }}" if re.search(r"%\d", self.text) else f"{self.text} {operands};"
        inputs = (f'"{kind}"(({C_TYPES[kind]})in[{i}])' for i, kind in enumerate(self.registers[1:]))
        result = self.registers[0]
        return f'{C_TYPES[result]} d; asm("{statement}" : "={result}"(d) : {", ".join(inputs)});'

    def operands(self, inputs):
        return [
            int(value) % 2 ** WIDTHS[kind] for kind, value in zip(self.registers[1:], inputs, strict=False)
        ]


def run_rows(device, folder, rows, inputs_of):
    """For each row that the card has: the row, and pairs of its operands and its result."""
    rows = [row for row in rows if row.arch <= device.capabilities.arch]
    inputs = np.array([inputs_of(row) for row in rows], np.uint64)  # [row, thread, 4]
    count = inputs.shape[1]
    body = "".join(f"{{ {row.asm()} *out = d; in += {4 * count}; out += {count}; }}\n" for row in rows)
    path = folder / "rows.cu"
    path.write_text(
        'extern "C" __global__ void rows(const uint64_t* in, uint64_t* out) {\n'
        f"in += 4 * threadIdx.x; out += threadIdx.x;\n{body}}}\n"
    )
    out = device.zeros(inputs.shape[:2], np.uint64)
    device.kernel(path, "rows")(1, count, device.to_device(inputs), out)
    for row, given, results in zip(rows, inputs, device.to_host(out), strict=True):
        yield row, [(row.operands(each), int(result)) for each, result in zip(given, results, strict=True)]
