"""100 fields of 8 GPUs into Python values, beside NVIDIA's files.

    GPUCTL_DCGM_LIBRARY=/path/to/libdcgm.so.4 python benchmarks/dcgm_values.py FOLDER

FOLDER holds NVIDIA's dcgm_agent.py and its companions, of the library's major version. The library
is real and the GPUs are simulated. Values come from the engine's cache, so no GPU is on the path.
"""

import argparse
import ctypes
import importlib
import os
import platform
import subprocess
import sys
import types

from _timing import report, tight_loop

from gpuctl import compat, dcgm
from gpuctl.dcgm._library import dcgm as library
from gpuctl.testing import Node

BASELINE = "NVIDIA's files"
MODULES = ("dcgm_structs", "dcgm_fields", "dcgmvalue", "dcgm_agent", "dcgm_field_helpers")
IN_CHILD = "GPUCTL_BENCHMARK_ON_SIMULATED_GPUS"


def load(*, stand_ins):
    """Import the modules afresh: all NVIDIA's, or its helpers over gpuctl's stand-ins."""
    for name in MODULES:
        sys.modules.pop(name, None)
    if stand_ins:
        compat.install()
    return types.SimpleNamespace(**{name: importlib.import_module(name) for name in MODULES})


def hundred_fields():
    """The first GPU fields that are numbers or text, from the clocks on."""
    known = filter(None, map(dcgm.DcgmFieldGetById, range(100, 700)))
    wanted = (
        field.fieldId
        for field in known
        if field.fieldType != dcgm.DCGM_FT_BINARY and field.entityLevel != dcgm.DCGM_FE_VGPU
    )
    return list(wanted)[:100]


def leanest_loop(files, handle, fields):
    """The least that a script can do: one call, then a blank check and a value for each sample."""
    pairs = [files.dcgm_structs.c_dcgmGroupEntityPair_t(dcgm.DCGM_FE_GPU, n) for n in range(8)]
    members = {
        dcgm.DCGM_FT_INT64: ("i64", files.dcgmvalue.DCGM_INT64_IS_BLANK),
        dcgm.DCGM_FT_TIMESTAMP: ("i64", files.dcgmvalue.DCGM_INT64_IS_BLANK),
        dcgm.DCGM_FT_DOUBLE: ("dbl", files.dcgmvalue.DCGM_FP64_IS_BLANK),
        dcgm.DCGM_FT_STRING: ("str", files.dcgmvalue.DCGM_STR_IS_BLANK),
    }

    def read():
        values = []
        for sample in files.dcgm_agent.dcgmEntitiesGetLatestValues(handle, pairs, fields, 0):
            member, is_blank = members[sample.fieldType]
            value = getattr(sample.value, member)
            values.append(None if sample.status or is_blank(value) else value)
        return values

    return read


def as_pydcgm(files, handle, group, field_group):
    """What `pydcgm` and `DcgmReader` do: a callback and an object for each sample."""
    watched = types.SimpleNamespace(fieldGroupId=field_group)

    def read():
        collection = files.dcgm_field_helpers.DcgmFieldValueCollection(handle, group)
        collection.GetLatestValues(watched)
        return collection.values

    return read


def measure(folder):
    dcgm.dcgmInit()
    handle = dcgm.dcgmStartEmbedded(dcgm.DCGM_OPERATION_MODE_MANUAL)
    group = dcgm.dcgmGroupCreate(handle, dcgm.DCGM_GROUP_DEFAULT, "all")
    fields = hundred_fields()
    field_group = dcgm.dcgmFieldGroupCreate(handle, fields, "hundred")
    dcgm.dcgmWatchFields(handle, group, field_group, 3600 * 10**6, 0, 1)
    dcgm.dcgmUpdateAllFields(handle, True)

    sys.path.insert(0, folder)
    theirs = load(stand_ins=False)
    theirs.dcgm_structs.dcgmLib = ctypes.CDLL(library.location("dcgmInit"))
    stand_ins = load(stand_ins=True)
    pairs = [dcgm.c_dcgmGroupEntityPair_t(dcgm.DCGM_FE_GPU, n) for n in range(8)]

    def samples():
        return dcgm.dcgmEntitiesGetLatestValues(handle, pairs, fields, 0)

    one_call = {
        BASELINE: leanest_loop(theirs, handle, fields),
        "gpuctl's stand-ins": leanest_loop(stand_ins, handle, fields),
        "gpuctl, decode_values": lambda: dcgm.decode_values(samples()),
        "gpuctl, decode_readings": lambda: dcgm.decode_readings(samples()),
    }
    callbacks = {
        BASELINE: as_pydcgm(theirs, handle, group, field_group),
        "gpuctl's stand-ins": as_pydcgm(stand_ins, handle, group, field_group),
    }
    values = [None if isinstance(v, Exception) else v for v in dcgm.decode_values(samples())]
    if len(values) != 800 or values != one_call[BASELINE]():
        sys.exit("the bindings disagree, or there are not 800 values")

    version = ".".join(map(str, dcgm.version_of(dcgm.dcgmVersionInfo())))
    print(f"DCGM {version}, Python {platform.python_version()}, {values.count(None)} of 800 blank")
    for title, contenders in (("One call", one_call), ("dcgm_field_helpers", callbacks)):
        report(title, tight_loop(contenders, calls=10, rounds=25), BASELINE, "us")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where NVIDIA's Python files are")
    folder = parser.parse_args().folder
    if IN_CHILD in os.environ:
        measure(folder)
    else:
        # DCGM opens NVML by name, so the simulated one must be in place when the process starts.
        env = {**Node.of("dgx-h100").env(), IN_CHILD: "1"}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=env, check=False).returncode)


if __name__ == "__main__":
    main()
