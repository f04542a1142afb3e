"""How a call is refused."""


class Refused(Exception):
    """Ends a call with a status, named as in `cudaError_t` without its prefix. CuPy shows the reason."""

    def __init__(self, status, reason):
        super().__init__(reason)
        self.status = f"cudaError{status}"
