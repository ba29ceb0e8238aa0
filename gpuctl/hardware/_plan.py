"""Reading a list of fields with as few and as cheap calls as a device allows.

Driver calls differ in cost by four orders of magnitude, and one that the device does not support
can be among the dearest. So a planner remembers which routes work, and keeps a plan for each list
of fields. It never keeps the value of something that changes.

There are no locks: a plan is replaced rather than changed, and every read has buffers of its own.
A thread that hangs in the driver, or a fork, therefore blocks nobody.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from gpuctl import errors, host
from gpuctl.errors import GpuError

Convert = Callable[[Any], object]
Step = tuple[Callable[[], object], Sequence[tuple[str, Convert]]]
"""One driver call, and how to take each of its fields from the answer."""
Reading = tuple[dict[str, Any], Mapping[str, GpuError]]
"""The values that were read, and the reason for each that was not."""

_LASTING = (
    errors.NotSupportedError,
    errors.FunctionNotFoundError,
    errors.NoPermissionError,
    errors.InvalidArgumentError,
)
_PAUSES_S = (0, 1, 2, 4, 8, 15, 30)
_MOST_PLANS = 256


class Route:
    """One way to read a field.

    Args:
        source: What to ask the driver for. Routes with equal sources share one call.
        convert: Makes the field's value from the answer, or raises a `GpuError`.
        constant: Whether the value never changes.
        when: Given the device's identity, whether this route means the field on that device.
    """

    def __init__(
        self,
        source: Hashable,
        convert: Convert,
        *,
        constant: bool = False,
        when: Callable[[Mapping[str, Any]], bool] = lambda identity: True,
    ) -> None:
        self.source = source
        self.convert = convert
        self.constant = constant
        self.when = when


class _Refusal:
    def __init__(self, error: GpuError, now: float, previous: "_Refusal | None") -> None:
        self.error = error
        self.count: int = previous.count + 1 if previous else 0
        self.until = now + _PAUSES_S[min(self.count, len(_PAUSES_S) - 1)]


class _Plan:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}
        self.steps: Sequence[Step] = ()
        self.constants: dict[str, object] = {}
        self.missing: dict[str, GpuError] = {}
        self.expires = math.inf
        self.settled = True


class Planner:
    """Reads one device.

    Args:
        routes: The routes of each field that apply to it, cheapest first.
        bind: Turns a choice of routes into calls, batching what the driver can batch. It returns
            the same callable for the same call, which is how an answer is reused.
        on_failure: Sees every error, and may raise to end the read.
    """

    def __init__(
        self,
        routes: Mapping[str, Sequence[Route]],
        bind: Callable[[Mapping[str, Route]], Sequence[Step]],
        on_failure: Callable[[GpuError], None],
    ) -> None:
        self._routes = routes
        self._bind = bind
        self._on_failure = on_failure
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._constants: dict[str, object] = {}
        self._proven: set[Hashable] = set()
        self._refusals: dict[Hashable, _Refusal] = {}

    def read(self, names: tuple[str, ...]) -> Reading:
        """Read the fields now."""
        now = host.current.monotonic()
        plan = self._plans.get(names)
        if plan is None or now >= plan.expires:
            plan = self._make_plan(names, now)
        values = plan.constants.copy()
        answers: dict[object, object] = {}
        failures = _run(plan.steps, values, answers)
        if plan.settled and not failures:
            return values, plan.missing
        missing = self._fall_back(plan, failures, values, answers, now)
        lost = [error for error in missing.values() if isinstance(error, errors.DeviceLostError)]
        if lost and values.keys() <= plan.constants.keys():
            return {}, dict.fromkeys(names, lost[0])
        return values, missing

    def _make_plan(self, names: tuple[str, ...], now: float) -> _Plan:
        plan = _Plan()
        for name in names:
            if name in self._constants:
                plan.constants[name] = self._constants[name]
                continue
            for route in self._routes.get(name, ()):
                refusal = self._standing_refusal(route, now)
                if refusal is None:
                    plan.routes[name] = route
                    plan.settled &= route.source in self._proven and not route.constant
                    plan.missing.pop(name, None)
                    break
                plan.expires = min(plan.expires, refusal.until)
                _keep_reason(plan.missing, name, refusal.error)
            else:
                plan.missing.setdefault(name, errors.NotSupportedError("Not Supported"))
        plan.steps = self._bind(plan.routes)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[names] = plan
        return plan

    def _standing_refusal(self, route: Route, now: float) -> _Refusal | None:
        refusal = self._refusals.get(route.source)
        return refusal if refusal and now < refusal.until else None

    def _fall_back(
        self,
        plan: _Plan,
        failures: dict[str, GpuError],
        values: dict[str, object],
        answers: dict[object, object],
        now: float,
    ) -> dict[str, GpuError]:
        """Learn from what happened, and try each failed field's further routes."""
        missing, tried = dict(plan.missing), plan.routes
        noted: set[Hashable] = set()
        while tried:
            further = {}
            for name, route in tried.items():
                if name not in failures:
                    missing.pop(name, None)
                    self._note_success(name, route, values[name])
                    continue
                _keep_reason(missing, name, failures[name])
                if route.source not in noted:
                    noted.add(route.source)
                    self._note_failure(route, failures[name], now)
                routes = self._routes[name]
                for later in routes[routes.index(route) + 1 :]:
                    if self._standing_refusal(later, now) is None:
                        further[name] = later
                        break
            tried = further
            failures = _run(self._bind(tried), values, answers)
        return missing

    def _note_success(self, name: str, route: Route, value: object) -> None:
        if route.constant:
            self._constants[name] = value
        elif route.source in self._proven:
            return
        self._proven.add(route.source)
        self._refusals.pop(route.source, None)
        self._plans.clear()

    def _note_failure(self, route: Route, error: GpuError, now: float) -> None:
        self._on_failure(error)
        # What has worked once is asked every time, so that a passing fault costs one reading.
        if isinstance(error, _LASTING) and route.source not in self._proven:
            self._refusals[route.source] = _Refusal(error, now, self._refusals.get(route.source))
            self._plans.clear()


def _run(
    steps: Sequence[Step], values: dict[str, object], answers: dict[object, object]
) -> dict[str, GpuError]:
    """Make each call that `answers` lacks, fill in `values`, and return the failures."""
    failures = {}
    for call, takes in steps:
        answer = answers.get(call)
        if answer is None:
            try:
                answer = call()
            except GpuError as error:
                answer = error.with_traceback(None)  # A snapshot must not keep frames alive.
            answers[call] = answer
        if isinstance(answer, GpuError):
            failures.update({name: answer for name, _ in takes})
            continue
        for name, convert in takes:
            try:
                values[name] = convert(answer)
            except GpuError as error:
                failures[name] = error.with_traceback(None)
    return failures


def _keep_reason(missing: dict[str, GpuError], name: str, error: GpuError) -> None:
    """The first reason is the best, unless it says only that the driver lacks that route."""
    if name not in missing or isinstance(missing[name], errors.FunctionNotFoundError):
        missing[name] = error
