"""cuBLAS's matrix product, done by NumPy. Its matrices are column-major."""

import ctypes
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tests.stand_in.errors import Refused

_FLOAT32, _BFLOAT16 = 0, 14
_DTYPES = {_FLOAT32: np.float32, 2: np.float16, _BFLOAT16: ml_dtypes.bfloat16}  # by cudaDataType
_COMPUTE_FLOAT32 = 68


@dataclass
class Handle:
    card: object
    stream: int = 0


class Cublas:
    def __init__(self, driver):
        self._driver = driver

    def cublasCreate(self, handle):
        self._driver.new_handle(handle, Handle(self._driver.card))

    def cublasDestroy(self, handle):
        self._driver.lookup(handle, destroy=True)

    def cublasSetStream(self, handle, stream):
        self._driver.lookup(handle).stream = stream

    def cublasGemmEx(self, handle, op_a, op_b, m, n, k, *operands):
        alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute_type, _algorithm = operands
        if compute_type not in (_FLOAT32, _COMPUTE_FLOAT32):
            raise Refused("NotSupported", f"it sums only in float32, not in compute type {compute_type}")
        handle = self._driver.lookup(handle)
        if handle.card is not self._driver.card:
            raise Refused("InvalidValue", "the handle's card is not the current one")
        a = self._matrix(a, a_type, k, m, lda).T if op_a else self._matrix(a, a_type, m, k, lda)
        b = self._matrix(b, b_type, n, k, ldb).T if op_b else self._matrix(b, b_type, k, n, ldb)
        c = self._matrix(c, c_type, m, n, ldc)
        alpha, beta = (ctypes.c_float.from_address(address).value for address in (alpha, beta))

        def multiply():
            with np.errstate(all="ignore"):
                product = alpha * (a.astype(np.float32, copy=False) @ b.astype(np.float32, copy=False))
                c[...] = product + beta * c.astype(np.float32) if beta else product

        self._driver.submit(handle.stream, multiply)

    def _matrix(self, address, code, rows, columns, leading):
        if code not in _DTYPES or (code == _BFLOAT16 and not self._driver.card.model.capabilities.bfloat16):
            raise Refused("NotSupported", f"this card has no product of data type {code}")
        if leading < max(rows, 1):
            raise Refused("InvalidValue", f"a leading dimension of {leading} is less than {rows} rows")
        size = np.dtype(_DTYPES[code]).itemsize
        nbytes = ((columns - 1) * leading + rows) * size
        self._driver.memory.require(address, nbytes)
        memory = (ctypes.c_char * nbytes).from_address(address)
        return np.ndarray((rows, columns), _DTYPES[code], memory, strides=(size, leading * size))
