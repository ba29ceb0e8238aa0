import collections

import pytest

from gpuctl.cli import main

Result = collections.namedtuple("Result", "status out err")


@pytest.fixture
def cli(capsys):
    return lambda *args: Result(main(list(map(str, args))), *capsys.readouterr())
