"""A stand-in for NVML that records what it is passed, and fills every output with a pattern.

Every symbol is a real C function pointer. Its types come from nvml.h and owe nothing to the
binding under test. Each byte of a patterned number has its top bit set, so a result that is read
too narrow, at the wrong offset or with the wrong sign comes out different.
"""

import contextlib
import ctypes
import functools
import random
import re
import sys
from typing import NamedTuple

import pynvml

from gpuctl.nvml._library import nvml as library

SUCCESS, INSUFFICIENT_SIZE = 0, 7

ROOM = 5
"""The value of every number that a caller sizes an array by, in place of the pattern."""

METADATA_BYTES = 300
"""The length of opaque vGPU metadata. The header sets no limit."""

COUNT_OF = {
    "buffer": "bufferSize",
    "counters": "numCounters",
    "data": "dataSize",
    "entries": "entryCount",
    "placementIds": "count",
    "procArray": "numProcArrayEntries",
    "procUtilArray": "processSamplesCount",
    "samples": "sampleCount",
    "telemetrySamples": "telemetryCount",
    "vgpuInstances": "vgpuCount",
    "vgpuProcUtilArray": "vgpuProcessCount",
    "vgpuTypeIds": "vgpuCount",
    "vgpuUtilArray": "vgpuInstanceCount",
}
"""The member that counts each array to which a struct points."""

# What the header says only in prose.
_BATCHES = {"counters", "telemetrySamples", "samples"}  # The caller chooses their length.
_SIZES = re.compile(
    r"GetMaxInstances\.vgpuInstanceCount|AccountingBufferSize\.bufferSize|\.maxInstancePerGI"
    r"|\.numMetrics|\.opaqueDataSize|PRMTLV.*\.dataSize|PrivateInfo.*\.size"
)
_COUNTING_SUCCEEDS = re.compile(r"Sessions|GetSamples|Topology|PossiblePlacements")
_TOLD_NO_ROOM = re.compile(r"PossiblePlacements|Get(Gpu|Compute)Instances$|PlacementList_v1")
_GSP_VERSION_BYTES = 64

_HIGH = bytes(0x80 + byte % 0x7F for byte in range(256))  # Never 0xFF, which means "unknown".
_LETTERS = bytes(ord("a") + byte % 26 for byte in range(256))
_CONSTANT_TEXT = ctypes.create_string_buffer(b"constant text")


def _noise(seed, size, alphabet=_HIGH):
    # Whole words, so that a shorter run from the same seed is a prefix of a longer one.
    return random.Random(seed).randbytes(size + -size % 4)[:size].translate(alphabet)


def _text(seed, size):
    return _noise(seed, size - 1, _LETTERS) + b"\0"


def _is_handle(c):
    return c.kind == "pointer" and c.item.kind == "struct" and c.item.fields is None


class Call(NamedTuple):
    symbol: str
    passed: dict  # By the header's names. The lengths of lists to be filled are left out.
    written: dict  # What went out through plain pointers. A struct is a function that reads it.


class _Parameter(NamedTuple):
    name: str
    type: object
    const: bool


class PatternedNvml:
    """The library. Use `serving()` to put it behind both bindings.

    Attributes:
        calls: Every call so far, but for those that only asked how long a list is.
        lists: How many times a list has been counted or filled.
        faults: How nvidia-ml-py would have corrupted memory, had this library let it.
        code: What every call returns, where that is not success.
        length: The number of items in every list.
        growth: How many items join a list just after it is first counted.
        missing: Symbols to leave out, as an old driver does.
    """

    path = "patterned NVML"
    simulated = True

    def __init__(self, header):
        self.header, self.ffi = header, header.ffi
        self._declared = dict(re.findall(r"\b(nvml\w+)\s*\(([^()]*)\)\s*;", header._source))
        self._typedefs = header.structs()
        self._callbacks = {}
        self._extents = {}
        self._crashes = []
        for name in ("pattern", "_special_members", "_parameters", "_integer_type"):
            setattr(self, name, functools.cache(getattr(self, name)))
        self.missing = ()
        self.reset()

    def reset(self, *, code=SUCCESS, length=3, growth=0, missing=()):
        self.calls, self.faults, self.lists = [], [], 0
        self.code, self.length, self.growth = code, length, growth
        if missing != self.missing:
            library.refresh()
        self.missing = missing

    def raise_crashes(self):
        """Raise what went wrong inside a callback, where ctypes would only have printed it."""
        if self._crashes:
            raise self._crashes.pop()

    @contextlib.contextmanager
    def serving(self):
        swapped = {
            "nvmlLib": _ForNvidiaMlPy(self),
            "_nvmlGetFunctionPointer_cache": {},
            "_nvmlLib_refcount": 0,
        }
        saved = {name: getattr(pynvml, name) for name in swapped}
        vars(pynvml).update(swapped)
        library.push(self)
        try:
            yield self
        finally:
            library.pop()
            vars(pynvml).update(saved)

    # Function pointers

    def address(self, symbol):
        if symbol not in self._declared or symbol in self.missing:
            return None
        if symbol not in self._callbacks:
            result = ctypes.c_void_p if symbol == "nvmlErrorString" else ctypes.c_int
            types = [self._integer_type(each.type) for each in self._parameters(symbol)]
            answer = functools.partial(self._enter, symbol)
            self._callbacks[symbol] = ctypes.CFUNCTYPE(result, *types)(answer)
        return ctypes.cast(self._callbacks[symbol], ctypes.c_void_p).value

    def _parameters(self, symbol):
        with self.ffi._lock:
            declaration = self.header._declarations[f"function {symbol}"][0]
            types = self.ffi._get_cached_btype(declaration).args
        texts = self._declared[symbol].split(",") if types else []
        return [
            _Parameter(re.findall(r"\w+", text)[-1], c, "const " in text)
            for text, c in zip(texts, types, strict=True)
        ]

    def _integer_type(self, c):
        """Return the ctypes integer with the size and sign of `c`, or None if it is not one."""
        if c.kind == "pointer":
            return ctypes.c_size_t
        if c.kind not in ("enum", "primitive") or c.cname in ("char", "float", "double"):
            return None
        sign = "" if int(self.ffi.cast(c, -1)) < 0 else "u"
        return getattr(ctypes, f"c_{sign}int{8 * self.ffi.sizeof(c)}")

    # Patterns

    def pattern(self, c, seed):
        """Return the bytes of one object of the C type `c`."""
        image = bytearray(_noise(seed, self.ffi.sizeof(c)))
        for offset, kind, size in self._special_members(c, seed.partition("[")[0]):
            image[offset : offset + size] = {
                "text": _text(f"{seed}+{offset}", size),
                "size": ROOM.to_bytes(size, sys.byteorder),
                "constant": ctypes.addressof(_CONSTANT_TEXT).to_bytes(max(size, 8), sys.byteorder),
                "array": bytes(size),
            }[kind]
        return bytes(image)

    def _special_members(self, c, path):
        """Return (offset, kind, size) for whatever in `c` cannot be any old bytes."""
        size = self.ffi.sizeof(c)
        if c.kind in ("struct", "union"):
            parts = [(f.offset, f.type, f"{c.cname}.{name}") for name, f in c.fields]
        elif c.kind == "array" and c.item.cname == "char":
            return [(0, "text", size)]
        elif c.kind == "array":
            parts = [(i * self.ffi.sizeof(c.item), c.item, "") for i in range(c.length)]
        elif c.kind == "pointer" and not _is_handle(c):
            return [(0, "constant" if c.item.cname == "char" else "array", size)]
        else:
            return [(0, "size", size)] if _SIZES.search(path) else []
        return [
            (start + offset, *rest)
            for start, part, name in parts
            for offset, *rest in self._special_members(part, name)
        ]

    # Memory

    def _room(self, address, size):
        room = self._extents.get(address, size)
        if room < size and (fault := f"{room} bytes for {size}") not in self.faults:
            self.faults.append(fault)
        return min(room, size)

    def _read(self, address, size):
        return ctypes.string_at(address, self._room(address, size)).ljust(size, b"\0")

    def _write(self, address, data):
        ctypes.memmove(address, data, self._room(address, len(data)))

    def _number(self, address, c):
        ctype = self._integer_type(c)
        return ctype.from_buffer_copy(self._read(address, ctypes.sizeof(ctype))).value

    def _set_count(self, address, count):
        self._write(address, bytes(ctypes.c_uint(count)))

    def _count(self, address):
        return ctypes.c_uint.from_address(address).value

    # Answering

    def _enter(self, symbol, *values):
        call = Call(symbol, {}, {})
        try:
            code = self._answer(call, values)
        except _Counted as counted:
            self.length, self.growth = self.length + self.growth, 0
            return counted.args[0]
        except Exception as crash:
            self._crashes.append(crash)
            return 999
        self.calls.append(call)
        return code

    def _answer(self, call, values):
        symbol = call.symbol
        given = dict(zip(self._parameters(symbol), values, strict=True))
        pointers = {}
        for parameter, value in given.items():
            if parameter.type.kind != "pointer" or _is_handle(parameter.type):
                call.passed[parameter.name] = value
            elif parameter.type.item.cname == "char" and parameter.const:
                call.passed[parameter.name] = ctypes.string_at(value)
            else:
                pointers[parameter] = value
        if symbol == "nvmlErrorString":
            return ctypes.addressof(_CONSTANT_TEXT)
        if self.code:
            return self.code

        counts = [p for p in pointers if re.search(r"[cC]ount$|^bufferSize$", p.name)]
        if counts and len(pointers) > 1 and not symbol.endswith("EncoderStats"):
            count = pointers.pop(counts[0])
            for parameter in [p for p in pointers if p.name == "sampleValType"]:
                self._answer_pointer(call, parameter, pointers.pop(parameter))
            if counts[0].name == "bufferSize":
                self._answer_metadata(call, count, *pointers.popitem())
            else:
                arrays = [(p.name, p.type.item, address) for p, address in pointers.items()]
                self._answer_list(symbol, symbol, count, arrays)
            return SUCCESS
        while pointers:
            parameter = next(iter(pointers))
            address = pointers.pop(parameter)
            if parameter.type.item.cname == "char":
                self._answer_text(call, parameter.name, address, pointers)
            else:
                self._answer_pointer(call, parameter, address)
        return SUCCESS

    def _answer_text(self, call, name, address, pointers):
        size = call.passed.get("length", call.passed.get("size", _GSP_VERSION_BYTES))
        for parameter in [p for p in pointers if p.name in ("length", "size")]:
            size = call.passed[parameter.name] = self._count(pointers.pop(parameter))
        text = _text(f"{call.symbol}.{name}", size)
        self._write(address, text)
        call.written[name] = text[:-1].decode()

    def _answer_metadata(self, call, size_address, parameter, address):
        c, seed = parameter.type.item, call.symbol
        if c.cname == "char":
            data = _text(seed, METADATA_BYTES)
            call.written[parameter.name] = data[:-1].decode()
        else:
            head = self.pattern(c, seed)[: self.ffi.offsetof(c, "opaqueDataSize")]
            opaque = b"a\0" + _noise(seed, METADATA_BYTES - 2)
            data = head + bytes(ctypes.c_uint(len(opaque))) + opaque
            call.written["opaqueData"] = opaque
        if self._count(size_address) < len(data):
            self._set_count(size_address, len(data))
            raise _Counted(INSUFFICIENT_SIZE)
        self._write(address, data)

    def _answer_list(self, symbol, kind, count_address, arrays):
        """Fill arrays that share a count. `kind` is the symbol, or the struct that holds them."""
        self.lists += 1
        length, room = self.length, self._count(count_address)
        if _TOLD_NO_ROOM.search(kind):
            length = room = min(length, ROOM)
        null = not all(address for *_, address in arrays)
        self._set_count(count_address, length)
        if null and (not length or _COUNTING_SUCCEEDS.search(symbol)):
            raise _Counted(SUCCESS)
        if null or room < length:
            raise _Counted(INSUFFICIENT_SIZE)
        for name, c, address in arrays:
            c = self.ffi.typeof("unsigned char") if c.kind == "void" else c
            seeds = (f"{symbol}.{name}[{i}]" for i in range(length))
            self._write(address, b"".join(self.pattern(c, seed) for seed in seeds))

    def _answer_pointer(self, call, parameter, address):
        name, c = parameter.name, self._version_at(address, parameter.type.item)
        size = self.ffi.sizeof(c)
        length = call.passed.get(f"{name}Size", call.passed.get(f"{name}Count"))
        if name == "pstates":
            length = call.passed["size"] // size
        if length is not None:
            self._room(address, length * size)
            call.passed[name] = self._exchange_each(call, address, c, name, length)
            return
        call.passed[name] = self._exchange(call, address, c, name, const=parameter.const)
        if c.kind == "struct":
            call.written[name] = functools.partial(self._members, self._read(address, size), c)
        else:
            call.written[name] = self._value(self.pattern(c, f"{call.symbol}.{name}"), c)

    def _version_at(self, address, c):
        """Return the struct that the caller's `version` names, of those that `c` is one of."""
        if c.kind != "struct" or c.fields[0][0] != "version":
            return c
        named = re.sub(r"_v\d+_t$", f"_v{self._count(address) >> 24}_t", c.cname)
        return self._typedefs.get(named, c)

    def _exchange_each(self, call, address, c, name, length):
        size = self.ffi.sizeof(c)
        return [self._exchange(call, address + i * size, c, f"{name}[{i}]") for i in range(length)]

    def _exchange(self, call, address, c, name, *, const=False):
        """Return what is at `address`, and put the pattern there."""
        before = self._read(address, self.ffi.sizeof(c))
        after = bytearray(self.pattern(c, f"{call.symbol}.{name}"))
        if c.kind != "struct":
            self._write(address, bytes(after))
            return self._value(before, c)

        members = dict(c.fields)
        arrays = [m for m, f in c.fields if f.type.kind == "pointer" and m in COUNT_OF]
        counts = [COUNT_OF[member] for member in arrays]
        passed = {}
        for member, field in members.items():
            place = slice(field.offset, field.offset + self.ffi.sizeof(field.type))
            passed[member] = self._value(before[place], field.type)
            is_input = member == "version" or field.type.kind == "pointer"
            if member in counts or (is_input and passed[member]):
                after[place] = before[place]
        for member, count in zip(arrays, counts, strict=True):
            items, item_type = passed.pop(member), members[member].type.item
            if member in _BATCHES:
                passed[member] = self._exchange_each(call, items, item_type, member, passed[count])
                continue
            count_address = address + members[count].offset
            if "numEvent" in members:
                # Here the room is only an input, and what arrived is counted apart.
                count_address = address + members["numEvent"].offset
                self._set_count(count_address, passed[count])
            else:
                del passed[count]
            self._answer_list(call.symbol, c.cname, count_address, [(member, item_type, items)])
            offset = count_address - address
            after[offset : offset + 4] = self._read(count_address, 4)
        if not const:
            self._write(address, bytes(after))
        return passed

    def _value(self, raw, c):
        if ctype := self._integer_type(c):
            number = ctype.from_buffer_copy(raw).value
            return ctypes.string_at(number) if number and c.cname == "char *" else number
        return raw

    def _members(self, raw, c):
        """Read an object of numbers as the header lays it out, in the form that `plain` gives."""
        if c.kind == "struct":
            return {name: self._members(raw[f.offset :], f.type) for name, f in c.fields}
        if c.kind == "array":
            size = self.ffi.sizeof(c.item)
            return ("array", [self._members(raw[i * size :], c.item) for i in range(c.length)])
        return self._value(raw, c)


class _Counted(Exception):
    """Ends a call that has told the caller how much room it needs."""


class _ForNvidiaMlPy:
    """Stands where nvidia-ml-py keeps its `CDLL`, and tells the library how big each buffer is."""

    def __init__(self, source):
        self._source = source

    def __getattr__(self, symbol):
        source = self._source
        if (address := source.address(symbol)) is None:
            raise AttributeError(symbol)

        class Function(ctypes._CFuncPtr):
            _flags_ = ctypes._FUNCFLAG_CDECL
            _restype_ = ctypes.c_int

            def __call__(self, *args):
                # C would find whatever the registers last held.
                absent = source._parameters(symbol)[len(args) :]
                source.faults += [f"no {parameter.name}" for parameter in absent]
                targets = [getattr(arg, "_obj", arg) for arg in args]
                source._extents = {
                    ctypes.addressof(target): ctypes.sizeof(target)
                    for target in targets
                    if hasattr(target, "_b_base_")
                }
                try:
                    return super().__call__(*args, *[0] * len(absent))
                finally:
                    source._extents = {}

        return Function(address)
