"""Why readings are missing."""

from collections.abc import Iterator, Mapping

from gpuctl.errors import GpuError, NoDataError
from gpuctl.hardware._catalogue import CATALOGUE


class Reasons(Mapping[str, GpuError]):
    """The fields that failed. It also answers for one that was not asked for, which is None too."""

    def __init__(self, failed: Mapping[str, GpuError], asked: tuple[str, ...]) -> None:
        self._failed = failed
        self._asked = asked

    def __getitem__(self, name: str) -> GpuError:
        if name in CATALOGUE and name not in self._asked:
            return NoDataError(f"{name} was not asked for; name it in snapshot()")
        return self._failed[name]

    def __contains__(self, name: object) -> bool:
        return name in self._failed

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._asked if name in self._failed)

    def __len__(self) -> int:
        return len(self._failed)

    def __repr__(self) -> str:
        return repr(dict(self))
