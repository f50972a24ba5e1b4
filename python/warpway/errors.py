"""Every failure is a WarpwayError, and also the built-in exception that one would expect."""


class WarpwayError(Exception):
    native: int = 0
    """The errno, CUresult or cuFile code behind it, or 0."""


class InvalidArgumentError(WarpwayError, ValueError):
    """A bad argument or setting."""


class NotFoundError(WarpwayError, FileNotFoundError):
    """No such file."""


class MissingTensorError(WarpwayError, KeyError):
    """No such tensor."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return str(self.args[0])


class ReadError(WarpwayError, OSError):
    """The system refused, or a read failed."""


class FormatError(WarpwayError, ValueError):
    """The file is not what it should be."""


class TruncatedError(FormatError):
    """The file ends early, or changed while it was read."""


class OutOfMemoryError(WarpwayError, MemoryError):
    """Host or GPU memory is short."""


class UnavailableError(WarpwayError, RuntimeError):
    """The device or path that was asked for cannot work here."""


class GpuError(WarpwayError, RuntimeError):
    """The CUDA driver reported a fault."""


class DeadlineError(WarpwayError, TimeoutError):
    """A wait passed its deadline."""


class ForkedError(WarpwayError, RuntimeError):
    """CUDA belongs to the parent process."""


_BY_STATUS: dict[int, type[WarpwayError]] = {
    1: InvalidArgumentError,
    2: NotFoundError,
    3: ReadError,
    4: FormatError,
    5: TruncatedError,
    6: OutOfMemoryError,
    7: UnavailableError,
    8: GpuError,
    9: DeadlineError,
    11: ForkedError,
}


def from_status(status: int, message: str, native: int) -> WarpwayError:
    """The exception for a `ww_status` of the C library."""
    error = _BY_STATUS.get(status, WarpwayError)(message)
    error.native = native
    return error
