"""A libdcgm whose functions are whatever a test says, for what no library at hand would do."""

import contextlib
import ctypes

from gpuctl.dcgm._library import dcgm as library

_MARKS = {"3.2": (), "3.3": ("dcgmErrorGetCategoryByCode",)}
_MARKS["4"] = (*_MARKS["3.3"], "dcgmPolicyRegister_v2")


class Scripted:
    """Has the functions that it is given, and the exports by which its version is known."""

    path = "a scripted DCGM"

    def __init__(self, version, answers, simulated):
        self.simulated = simulated
        self.calls = []
        self.errors = []
        self._answers = dict.fromkeys(_MARKS[version], lambda *args: 0) | answers
        self._pointers = {}

    def address(self, symbol):
        if symbol not in self._answers:
            return None
        if symbol not in self._pointers:
            argtypes = library.prototype(symbol).argtypes
            functype = ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)
            self._pointers[symbol] = functype(lambda *args: self._call(symbol, args))
        return ctypes.cast(self._pointers[symbol], ctypes.c_void_p).value

    def _call(self, symbol, args):
        self.calls.append(symbol)
        try:
            return self._answers[symbol](*args) or 0
        except BaseException as error:  # ctypes would swallow a failed assertion.
            self.errors.append(error)
            return -3


@contextlib.contextmanager
def scripted(version, *, simulated=True, **answers):
    source = Scripted(version, answers, simulated)
    library.push(source)
    try:
        yield source
    finally:
        library.pop()
        if source.errors:
            raise source.errors[0]


def struct_at(pointer, cls):
    """The struct that C was given, or None if its version is not that of `cls`."""
    found = ctypes.cast(pointer, ctypes.POINTER(cls))[0]
    return found if found.version == cls().version else None


def taking(cls, fill=lambda found: None, *, position=-1):
    """A function that refuses any struct but `cls`, as DCGM does."""

    def answer(*args):
        found = struct_at(args[position], cls)
        return -12 if found is None else fill(found)

    return answer
