"""The two ways to ask NVML for a reading, and turning them into calls."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpuctl import nvml
from gpuctl.errors import NoDataError
from gpuctl.hardware._plan import Convert, Route, Step
from gpuctl.nvml._api.field_values import _get_field_values, _requests

_MEMBERS = {
    nvml.NVML_VALUE_TYPE_DOUBLE: "dVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_LONG: "ulVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
    nvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
    nvml.NVML_VALUE_TYPE_SIGNED_INT: "siVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_SHORT: "usVal",
}


class Call:
    """A getter of `gpuctl.nvml`, and the constants that it takes after the handle, by name."""

    def __init__(self, function: str, *constants: str) -> None:
        self.function = function
        self.constants = constants

    def __str__(self) -> str:
        return self.function + (f"({', '.join(self.constants)})" if self.constants else "")


class FieldValue:
    """A field id, by name. All that a snapshot needs are read in one call."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Binder:
    """Makes the calls for one handle."""

    def __init__(self, handle: nvml.DeviceHandle) -> None:
        self._handle = handle
        self._calls: dict[Call, Callable[[], object]] = {}

    def __call__(self, routes: Mapping[str, Route]) -> list[Step]:
        """Return one step for each getter, and one for all field values."""
        getters: dict[Call, list[tuple[str, Convert]]] = {}
        ids: list[int] = []
        batch: list[tuple[str, Convert]] = []
        for name, route in routes.items():
            if isinstance(route.source, Call):
                getters.setdefault(route.source, []).append((name, route.convert))
            else:
                assert isinstance(route.source, FieldValue)
                batch.append((name, _from_batch(len(ids), route.convert)))
                ids.append(getattr(nvml, route.source.name))
        steps: list[Step] = [(self._getter(call), takes) for call, takes in getters.items()]
        return [*steps, (self._batch(ids), batch)] if batch else steps

    def _getter(self, call: Call) -> Callable[[], object]:
        if call not in self._calls:
            constants = [getattr(nvml, name) for name in call.constants]
            self._calls[call] = partial(getattr(nvml, call.function), self._handle, *constants)
        return self._calls[call]

    def _batch(self, ids: list[int]) -> Callable[[], object]:
        # Filling in the requests costs more than the call does, so each read copies these.
        handle, count, requests = self._handle, len(ids), _requests(ids)
        copy = type(requests).from_buffer_copy
        return lambda: _get_field_values(handle, count, copy(requests))


def _from_batch(position: int, convert: Convert) -> Convert:
    def take(values: Any) -> object:
        field = values[position]
        if code := field.nvmlReturn:
            # A driver calls an id that is newer than itself an invalid argument.
            if code == nvml.NVML_ERROR_INVALID_ARGUMENT:
                code = nvml.NVML_ERROR_NOT_SUPPORTED
            raise nvml.NVMLError(code, function="nvmlDeviceGetFieldValues")
        member = _MEMBERS.get(field.valueType)
        if member is None:
            raise NoDataError(f"The driver gave a value of the unknown type {field.valueType}")
        return convert(getattr(field.value, member))

    return take
