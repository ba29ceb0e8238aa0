"""The reading commands, where no recording of ours shows them."""

import re
from xml.etree import ElementTree

import pytest

from gpuctl.nvml._library import nvml as library
from gpuctl.testing import Node, presets, simulate
from gpuctl.testing._smi import query, report

NVIDIA = [name for name in presets() if any(g.vendor == "nvidia" for g in Node.of(name).gpus)]
EVERYTHING = [
    *("", "-L", "--version", "-q", "-q -x", f"-q -d {','.join(report.DISPLAYS)}"),
    *("topo -m", "topo -mp", "nvlink -s", "nvlink -e", "mig -lgip", "mig -lgipp", "mig -lgi"),
    *("dmon -s pucvmet -o DT -c 2", "pmon -s um -o DT -c 2"),
    *(
        f"{option}={','.join(name for key in (*kind.of_gpu, *kind.of_row) for name in key.split())}"
        for option, kind in query.KINDS.items()
    ),
]


def xml(smi, more=""):
    return ElementTree.fromstring(smi(f"-q -x {more}").out)


@pytest.mark.parametrize("preset", NVIDIA)
def test_every_command_works_on_every_preset(smi, preset, as_root):
    node = as_root(preset)
    node.gpus[0].run(memory="1GiB", utilization=50)
    for line in EVERYTHING:
        status, out, err = smi(line)
        assert (status, err) == (0, ""), line
        assert not re.search("ERR!|Invalid Argument|Unknown", out), line
    assert {len(line) for line in smi().out.splitlines()[1:]} == {0, 91}


@pytest.mark.parametrize("driver", ["450.80.02", "470.82.01", "535.54.03", "570.148.08", "595.91"])
def test_every_command_works_with_every_driver(smi, ask, driver, as_root):
    node = as_root("a100")
    node.driver.install(driver)
    node.gpus[0].run(memory="1GiB")
    node.gpus[0].throttle("hardware_thermal")
    assert [smi(line).status for line in EVERYTHING] == [0] * len(EVERYTHING)
    assert ask("memory.used,clocks_throttle_reasons.hw_thermal_slowdown") == ["1024, Active"]


@pytest.mark.parametrize("error", ["UNKNOWN", "NO_PERMISSION", "GPU_IS_LOST", "NOT_SUPPORTED"])
def test_a_gpu_whose_every_reading_fails_spoils_no_other(smi, error, as_root):
    node = as_root("hgx-a100-4")
    healthy = smi("-q -x -i 0").out
    for letters in ("[A-G]", "[J-Z]", "Inf"):  # All but the handle and the index.
        node.fail(f"nvmlDeviceGet{letters}*", error, gpu=1)
    assert healthy.partition("\t</gpu>")[0] in smi("-q -x").out
    assert [smi(line).status for line in EVERYTHING] == [0] * len(EVERYTHING)


def test_errors_are_words_and_never_numbers(smi, ask):
    with simulate("h100") as node:
        node.fail("nvmlDeviceGetPowerUsage", "UNKNOWN")
        node.fail("nvmlDeviceGetTemperature", "NO_PERMISSION")
        node.gpus[0].set(memory_temperature_c=None)
        assert ask("power.draw,temperature.gpu,fan.speed,temperature.memory") == [
            "[Unknown Error], [Insufficient Permissions], [N/A], N/A"
        ]
        assert "ERR! /  700W |" in smi().out
        assert smi("dmon -s p -c 1").out.splitlines()[2].split() == ["0", "-", "-", "-"]
        assert xml(smi).findtext("gpu/temperature/gpu_temp") == "Insufficient Permissions"


def test_readings_are_the_nodes(smi, ask):
    with simulate("h100") as node:
        gpu = node.gpus[0]
        gpu.run(memory="3GiB", utilization=80)
        gpu.set(power_w=321.456, power_average_w=300, temperature_c=66, sm_clock_mhz=1500)
        gpu.ecc_errors(corrected=7, uncorrected=2)
        node.clock.advance(5)
        assert ask("power.draw.instant,power.draw.average,temperature.gpu") == [
            "321.46, 300.00, 66"
        ]
        assert ask("utilization.gpu,memory.used,clocks.sm") == ["80, 3072, 1500"]
        errors = "ecc.errors.corrected.volatile.dram,ecc.errors.uncorrected.aggregate.total"
        assert ask(errors) == ["7, 2"]
        assert re.search(r"Off \| +2 \|\n\| N/A   66C +P0 +300W", smi().out)
        assert re.search(
            r"Samples\n(.*\n){2} +Max +: 80 %\n +Min +: 0 %", smi("-q -d utilization").out
        )


def test_time_held_back_is_in_microseconds(ask):
    with simulate("h100") as node:
        node.gpus[0].throttle("hardware_thermal")
        node.clock.advance(2)
        assert ask("clocks_event_reasons_counters.hw_thermal_slowdown") == ["2000000"]


def test_gpus_are_chosen_in_every_way(smi, ask):
    with simulate("dgx-h100") as node:
        (serial,) = ask("serial", "-i 6")
        ids = f"7,{node.gpus[1].uuid},{node.gpus[2].pci_address},00000000:61:00.0,{serial}"
        assert ask("index", f"-i {ids}") == ["7", "1", "2", "3", "6"]
        assert xml(smi, "-i 3").findtext("attached_gpus") == "8"
        (device,) = node.gpus[0].partition("7g.80gb")
        for wrong in (
            "8",
            "-1",
            "0,9",
            "GPU-nope",
            "0:0:0",
            "x",
            "9" * 5000,
            "٣",
            ",",
            device.uuid,
        ):
            assert smi(f"-L -i {wrong}")[:2] == (6, "No devices were found\n")


@pytest.mark.parametrize(
    ("driver", "has", "lacks"),
    [
        ("525.147.05", "power_readings clocks_throttle_reasons", "gpu_power_readings"),
        ("535.54.03", "gpu_power_readings/power_draw gpu_reset_status", "clocks_throttle_reasons"),
        ("570.148.08", "gpu_power_readings/instant_power_draw voltage", "gpu_module_id pdi"),
        ("580.105.08", "pdi", "voltage remapped_rows/remapped_row_unc_inactive"),
        ("595.91.07", "edpp_multiplier remapped_rows/remapped_row_unc_inactive", "voltage"),
    ],
)
def test_the_report_has_the_elements_of_the_nodes_driver(smi, driver, has, lacks):
    with simulate("h100") as node:
        node.driver.install(driver)
        gpu = xml(smi).find("gpu")
    assert [path for path in f"{has} {lacks}".split() if gpu.find(path) is not None] == has.split()


def test_with_ecc_off_the_report_has_no_counts(smi):
    with simulate("l40s") as node:
        node.gpus[0].set(ecc_mode=False)
        errors = xml(smi).find("gpu/ecc_errors")
    assert {count.text for count in errors.findall("*/*")} == {"N/A"}


def test_text_from_the_driver_stays_text(smi):
    name = "/bin/<a>&{gpu}\x1b[2J\nb"
    with simulate("t4") as node:
        node.gpus[0].run(name=name, memory="2MiB")
        shown = r"/bin/<a>&{gpu}\x1b[2J\nb"
        assert xml(smi).findtext("gpu/processes/process_info/process_name") == shown
        assert smi("--query-compute-apps=name --format=csv,noheader").out == f"{shown}\n"
        assert not any("\x1b" in smi(line).out for line in ("", "-q", "pmon -c 1"))


def test_kinds_of_processes(smi):
    with simulate("rtx4090") as node:
        gpu = node.gpus[0]
        gpu.run(30, kind=["compute", "graphics"], memory="25MiB", name="/usr/bin/kwin")
        gpu.run(20, kind="graphics", memory=None, name="/a" * 30 + "/Xorg")
        gpu.run(10, utilization=40, memory="1GiB", name=None)
        node.clock.advance(1)
        assert smi().out.splitlines()[-4:-1] == [
            f"|    0   N/A  N/A              10      C   {'':32}       1024MiB |",
            f"|    0   N/A  N/A              20      G   ...{'/a' * 12}/Xorg           N/A |",
            f"|    0   N/A  N/A              30    C+G   {'/usr/bin/kwin':32}         25MiB |",
        ]
        apps = smi("--query-compute-apps=pid,name --format=csv,noheader").out
        assert apps == "10, [Not Found]\n30, /usr/bin/kwin\n"
        rows = [line.split() for line in smi("pmon -c 1 -s um").out.splitlines()[2:]]
        assert [(*row[1:5], row[9], row[-1]) for row in rows] == [
            ("10", "C", "40", "12", "1024", "-"),
            ("20", "G", "-", "-", "-", "Xorg"),
            ("30", "C+G", "-", "-", "25", "kwin"),
        ]


def test_accounted_processes(smi, as_root):
    node = as_root("h100")
    smi("-am 1")
    node.gpus[0].run(77, memory="2GiB", utilization=90, memory_utilization=10, duration=3)
    node.clock.advance(5)
    out = smi("--query-accounted-apps=pid,gpu_util,mem_util,max_memory_usage,time").out
    assert out.splitlines()[1] == "77, 90 %, 10 %, 2048 MiB, 3000 ms"
    assert xml(smi).findtext("gpu/accounted_processes/accounted_process_info/is_running") == "0"


def test_monitors_follow_the_node(smi):
    with simulate("hgx-a100-4") as node:
        node.gpus[1].set(temperature_c=50)
        node.gpus[1].set(temperature_c=90, after=3)
        node.gpus[1].throttle("hardware_thermal", after=3)
        lines = smi("dmon -i 1 -s vp -d 2 -c 3 -o TD").out.splitlines()
        assert node.clock.now == 4
    assert lines[0] == "#Date       Time        gpu  pviol  tviol    pwr  gtemp  mtemp "
    assert lines[1] == "#YYYYMMDD   HH:MM:SS    Idx      %   bool      W      C      C "
    assert all(re.match(r" \d{8}   \d\d:\d\d:\d\d      1 ", line) for line in lines[2:])
    assert [line.split()[4:7:2] for line in lines[2:]] == [["0", "50"], ["0", "50"], ["1", "90"]]


def test_a_loop_prints_one_header_and_goes_on_without_a_lost_gpu(smi):
    with simulate(Node.of("t4", count=2)) as node:
        node.gpus[0].fall_off_bus(after=0.3)
        node.driver.unload(after=0.7)
        status, out, _ = smi("--query-gpu=index -lms 250")
    assert " ".join(line[:6] for line in out.splitlines()) == "index 0 1 0 1 Unable 1 Failed"
    assert status != 0


def test_topology_without_switches(smi):
    def matrix(line):
        return [row.split("\t")[1:5] for row in smi(line).out.splitlines()[1:3]]

    with simulate("hgx-a100-4"):
        assert matrix("topo -m") == [[" X ", "NV4", "NV4", "NV4"], ["NV4", " X ", "NV4", "NV4"]]
    with simulate("dgx-h100"):
        assert matrix("topo -m")[0] == [" X ", "NV18", "NV18", "NV18"]
        assert smi("topo -mp").out.splitlines()[1].split("\t")[4:] == [
            *("NODE", "SYS", "SYS", "SYS", "SYS", "0-55,112-167", "0", "", "N/A")
        ]


def test_nvlink_speeds(smi):
    with simulate("dgx-h100") as node:
        lines = smi("nvlink -s -i 2").out.splitlines()
        assert lines[0] == f"GPU 2: NVIDIA H100 80GB HBM3 (UUID: {node.gpus[2].uuid})"
        assert lines[1:] == [f"\t Link {link}: 26.562 GB/s" for link in range(18)]
        node.gpus[2].set(nvlinks=["0000:07:00.0", None])
        assert smi("nvlink -s -i 2 -l 1").out.splitlines()[1:] == ["\t Link 1: <inactive>"]
        assert smi("topo -m").out.splitlines()[1].startswith("GPU0\t X \tNV18\tNV1\tNV18")
        assert smi("nvlink -s -i 2 -l 2").status == 2
        node.gpus[2].set(nvlinks=[None, None])
        assert smi("nvlink -s -i 2").out.endswith("as all links are inActive\n")
    with simulate("rtx4090") as node:
        node.driver.install("595.71.05")
        assert smi("nvlink -s").out.endswith("\nDevice does not have or support Nvlink\n")


@pytest.mark.parametrize(
    ("preset", "field", "name", "count"),
    [
        ("dgx-h100", "ERROR_DL_CRC", "CRC Errors", 3),
        ("hgx-b200", "COUNT_LINK_RECOVERY_FAILED_EVENTS", "Link recovery failed events", 12),
    ],
)
def test_nvlink_errors(smi, preset, field, name, count):
    with simulate(preset) as node:
        node.gpus[0].set(nvml={f"NVML_FI_DEV_NVLINK_{field}(4)": 65})
        lines = [line for line in smi("nvlink -e -i 0").out.splitlines()[1:] if line]
    assert len(lines) == 18 * count
    assert [line for line in lines if not line.endswith(": 0")] == [f"\t Link 4: {name}: 65"]


def test_output_to_a_file(smi, tmp_path):
    with simulate("t4"):
        assert smi(f"-L -f {tmp_path / 'log'}") == (0, "", "")
        assert (tmp_path / "log").read_text() == smi("-L").out
        assert smi(f"-L -f {tmp_path}")[:2] == (
            255,
            f"Cannot write to {tmp_path}: Is a directory\n",
        )


def test_reading_calls_no_setter(smi, as_root):
    node = as_root("h100")
    for line in EVERYTHING:
        smi(line)
    called = {call.symbol for call in node.calls}
    assert len(called) > 60
    assert [name for name in called if not library.prototype(name).reads_only] == []


def test_a_capture_keeps_the_two_limits_of_a_capped_h200_apart(smi, ask):
    with simulate("h200") as node:
        node.gpus[0].set(power_limit_w=200, nvml={"nvmlDeviceGetPowerManagementLimit": 700_000})
        captured = Node.capture()
    with simulate(captured):
        assert ask("power.limit,enforced.power.limit") == ["700.00, 200.00"]
        assert re.search("Requested Power Limit +: 200.00 W", smi("-q -d POWER").out)
