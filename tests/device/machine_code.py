"""Reads a compiled kernel with NVIDIA's tools, which come with the dev extra."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path


def dump(cubin, tool, flag):
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    program = next((path for folder in folders for path in Path(folder).glob(f"*/bin/{tool}")), tool)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin.binary)
        file.flush()
        return subprocess.run([program, flag, file.name], capture_output=True, text=True, check=True).stdout


def sass(cubin):
    return dump(cubin, "nvdisasm", "--print-code")


def parameter_sizes(cubin):
    section = (
        dump(cubin, "cuobjdump", "--dump-elf").split(f"\n.nv.info.{cubin.symbol}\n")[1].split("\n.nv")[0]
    )
    found = re.findall(r"Ordinal\s*:\s*(\w+)\s+Offset\s*:\s*\w+\s+Size\s*:\s*(\w+)", section)
    return [size for _, size in sorted((int(index, 16), int(size, 16)) for index, size in found)]
