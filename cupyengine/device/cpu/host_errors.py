"""Tells a host compiler's error that any compiler would give from one about CUDA that it does not know."""

import re

from cupyengine.device.source.sources import Source

NVIDIAS_NAME = re.compile(r"\b(__\w+|cu(da|blas|rand|[A-Z])\w+|CU\w+|asm)\b")
_KNOWN_TO_THE_HOST = re.compile(
    r"__(global|device|host|shared|constant|restrict)__|__syncthreads|cuda(Malloc|Free|Memcpy\w*|DeviceSynchronize)"
)
_FIRST_ERROR = re.compile(r"(.*):(\d+):\d+: error: (.*)")
_UNDECLARED = re.compile(r"'(\w+)' was not declared|undeclared identifier '(\w+)'")


def wrong_for_any_compiler(source: Source, log: str) -> bool:
    """Only for bad syntax or an undeclared variable, on a line with nothing that the host may lack."""
    if not (first := _FIRST_ERROR.search(log)):
        return False
    line = " ".join(
        text for path, number, text in source.lines() if (str(path), str(number)) == first.group(1, 2)
    )
    if not line or not all(_KNOWN_TO_THE_HOST.fullmatch(word[0]) for word in NVIDIAS_NAME.finditer(line)):
        return False
    if undeclared := _UNDECLARED.search(first[3]):  # as a function, a type or a macro it may be one of CUDA's
        word = undeclared[1] or undeclared[2]
        return (
            not word.isupper()
            and not re.search(rf"\b{word}\s*(\(|::|<\w|[*&]\s|\s\w)", line)
            and not word[-1].isdigit()
        )
    return first[3].startswith(("expected", "stray", "missing terminating"))
