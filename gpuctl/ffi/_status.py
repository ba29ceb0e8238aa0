"""Return codes, and the one place where they become exceptions."""

from gpuctl import errors


class Dialect:
    """How one library reports failure. A binding overrides these to raise its own classes."""

    too_small: int | None = None
    """The code for "the list does not fit". None for a library that cuts the list short."""

    def error(self, code: int, function: str) -> errors.GpuError:
        """Return the exception for a return code that is not zero."""
        return errors.GpuError(f"{function} failed with code {code}", code=code, function=function)

    def library_not_found(self, message: str) -> errors.GpuError:
        """Return the exception for a library that cannot be loaded."""
        return errors.LibraryNotFoundError(message)

    def function_not_found(self, function: str) -> errors.GpuError:
        """Return the exception for a symbol that the library lacks."""
        return errors.FunctionNotFoundError(f"the library has no {function}", function=function)

    def bad_value(self, message: str) -> ValueError:
        """Return the exception for an argument of the right type that C must not see."""
        return ValueError(message)


def check_return(dialect: Dialect, function: str, code: int) -> None:
    """Raise the library's exception unless `code` means success."""
    if code:
        raise dialect.error(code, function)
