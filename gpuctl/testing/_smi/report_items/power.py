"""The sections of `-q` about a GPU's speed, heat and power."""

from collections.abc import Iterable
from typing import Any

from gpuctl import nvml
from gpuctl.testing._nvml_client import set_bits
from gpuctl.testing._smi import words
from gpuctl.testing._smi.devices import Device
from gpuctl.testing._smi.properties import PROPERTIES
from gpuctl.testing._smi.readings import PRIVATE, Reading, call, field, struct
from gpuctl.testing._smi.report_items.items import (
    Condition,
    Item,
    between,
    item,
    samples,
    section,
    since,
)
from gpuctl.testing._smi.words import YES_NO


def performance() -> Item:
    """Return the performance state, and the reasons for slowing down."""

    def reasons(word: str, when: Condition) -> Item:
        labels = (
            *("Idle", "Applications Clocks Setting", "SW Power Cap", "HW Slowdown"),
            *("HW Thermal Slowdown", "HW Power Brake Slowdown", "Sync Boost"),
            *("SW Thermal Slowdown", "Display Clock Setting"),
        )
        items = (
            item(
                label,
                f"clocks_{word}_reason_{name}",
                f"clocks_event_reasons.{name}",
                indented=name in ("hw_thermal_slowdown", "hw_power_brake_slowdown"),
            )
            for label, name in zip(labels, words.EVENT_REASONS.values(), strict=True)
        )
        return section(
            f"Clocks {word.title()} Reasons", f"clocks_{word}_reasons", *items, when=when
        )

    tag = "clocks_event_reasons_counters"
    counters = (
        ("SW Power Capping", "sw_power_cap"),
        ("Sync Boost", "sync_boost"),
        ("SW Thermal Slowdown", "sw_thermal_slowdown"),
        ("HW Thermal Slowdown", "hw_thermal_slowdown"),
        ("HW Power Braking", "hw_power_brake_slowdown"),
    )
    times = (
        item(label, f"{tag}_{end}", f"{tag}.{name}")
        for (label, name), end in zip(counters, words.EVENT_COUNTERS.values(), strict=True)
    )
    return section(
        "",
        "",
        item("Performance State", "performance_state", "pstate"),
        reasons("throttle", between(0, 535)),
        reasons("event", since(535)),
        section("Clocks Event Reasons Counters", tag, *times, when=since(575)),
        item("Sparse Operation Mode", "sparse_operation_mode", PRIVATE, when=since(550)),
        display="PERFORMANCE",
    )


def temperatures() -> Iterable[Item]:
    """Yield the sections about temperatures."""

    def degrees(label: str, tag: str, reading: Reading, **options: Any) -> Item:
        return item(label, tag, reading.counted_in("C"), **options)

    def threshold(kind: str) -> Reading:
        number = getattr(nvml, f"NVML_TEMPERATURE_THRESHOLD_{kind}")
        return call(nvml.nvmlDeviceGetTemperatureThreshold, number)

    def relative(gpu: Device) -> bool:
        return field(nvml.NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT).get(gpu) is not None

    def limit(label: str, tag: str, kind: str) -> Iterable[Item]:
        """A GPU that has T.Limit gives its limits as distances from that."""
        margin = field(getattr(nvml, f"NVML_FI_DEV_TEMPERATURE_{kind}_TLIMIT"))
        yield degrees(f"{label} T.Limit Temp", f"{tag}_tlimit_threshold", margin, when=relative)
        yield degrees(
            f"{label} Temp", f"{tag}_threshold", threshold(kind), when=lambda gpu: not relative(gpu)
        )

    yield section(
        "Temperature",
        "temperature",
        degrees("GPU Current Temp", "gpu_temp", PROPERTIES["temperature.gpu"]),
        degrees(
            "GPU T.Limit Temp",
            "gpu_temp_tlimit",
            PROPERTIES["temperature.gpu.tlimit"],
            when=since(525),
        ),
        *limit("GPU Shutdown", "gpu_temp_max", "SHUTDOWN"),
        *limit("GPU Slowdown", "gpu_temp_slow", "SLOWDOWN"),
        *limit("GPU Max Operating", "gpu_temp_max_gpu", "GPU_MAX"),
        degrees("GPU Target Temperature", "gpu_target_temperature", threshold("ACOUSTIC_CURR")),
        degrees("Memory Current Temp", "memory_temp", PROPERTIES["temperature.memory"]),
        *limit("Memory Max Operating", "gpu_temp_max_mem", "MEM_MAX"),
        display="TEMPERATURE",
    )
    yield section(
        "Supported GPU_TARGET_TEMP",
        "supported_gpu_target_temp",
        degrees("Min", "gpu_target_temp_min", threshold("ACOUSTIC_MIN")),
        degrees("Max", "gpu_target_temp_max", threshold("ACOUSTIC_MAX")),
        display="SUPPORTED_GPU_TARGET_TEMP",
        on_request=True,
    )


def power_readings() -> Iterable[Item]:
    """Return the sections about power, in the forms of old and new drivers."""

    def draw(average: str | Reading, instant: str | Reading, single: str | Reading) -> list[Item]:
        return [
            item("Power Draw", "power_draw", single, when=between(0, 570)),
            item("Average Power Draw", "average_power_draw", average, when=since(570)),
            item("Instantaneous Power Draw", "instant_power_draw", instant, when=since(570)),
        ]

    def limit(word: str, name: str | Reading) -> Item:
        return item(f"{word} Power Limit", f"{word.lower()}_power_limit", name)

    def scope(label: str, prefix: str, single: str) -> Item:
        # The query's power.limit comes from another call, which can give more.
        requested = field(nvml.NVML_FI_DEV_POWER_REQUESTED_LIMIT).watts()
        return section(
            f"{label} Power Readings",
            f"{label.lower()}_power_readings",
            item(None, "power_state", PROPERTIES["pstate"].deprecated(590)),
            *draw(f"{prefix}power.draw.average", f"{prefix}power.draw.instant", single),
            limit("Current", f"{prefix}enforced.power.limit"),
            limit("Requested", f"{prefix}power.limit" if prefix else requested),
            limit("Default", f"{prefix}power.default_limit"),
            limit("Min", f"{prefix}power.min_limit"),
            limit("Max", f"{prefix}power.max_limit"),
            when=since(535),
            display="POWER",
        )

    def profiles(kind: str) -> Item:
        numbers = current[f"{kind}ProfilesMask"]["mask"].then(set_bits)
        names = numbers.then(lambda some: ",".join(map(str, some)) or None)
        return item(f"{kind.title()} Profiles", f"power_profile_{kind}_profiles", names)

    management = call(nvml.nvmlDeviceGetPowerManagementMode).worded(words.POWER_MANAGEMENT)
    average, instant = (
        field(id, nvml.NVML_POWER_SCOPE_MEMORY).watts()
        for id in (nvml.NVML_FI_DEV_POWER_AVERAGE, nvml.NVML_FI_DEV_POWER_INSTANT)
    )
    smoothing = field(nvml.NVML_FI_PWR_SMOOTHING_ENABLED).worded(YES_NO)
    current = struct(
        nvml.nvmlDeviceWorkloadPowerProfileGetCurrentProfiles,
        nvml.c_nvmlWorkloadPowerProfileCurrentProfiles_v1_t,
    )
    return (
        section(
            "Power Readings",
            "power_readings",
            item(None, "power_state", "pstate"),
            item("Power Management", "power_management", management),
            item("Power Draw", "power_draw", "power.draw"),
            item("Power Limit", "power_limit", "power.limit"),
            limit("Default", "power.default_limit"),
            limit("Enforced", "enforced.power.limit"),
            limit("Min", "power.min_limit"),
            limit("Max", "power.max_limit"),
            when=between(0, 535),
            display="POWER",
        ),
        scope("GPU", "", "power.draw"),
        samples("Power", nvml.NVML_TOTAL_POWER_SAMPLES, "W", "POWER", scale=1000),
        section(
            "GPU Memory Power Readings ",
            "gpu_memory_power_readings",
            *draw(average, instant, average),
            when=since(550),
            display="POWER",
        ),
        scope("Module", "module.", "module.power.draw.average"),
        section(
            "Power Smoothing",
            "power_smoothing",
            item("Enabled", "enabled", smoothing),
            needs=smoothing,
            when=since(570),
            display="POWER_SMOOTHING",
        ),
        section(
            "Workload Power Profiles",
            "power_profiles",
            profiles("requested"),
            profiles("enforced"),
            when=since(570),
            display="POWER_PROFILES",
        ),
        item(
            "EDPp Multiplier",
            "edpp_multiplier",
            PROPERTIES["edpp_multiplier"].formatted("{:.2f}%"),
            when=since(590),
        ),
    )


def clock_speeds() -> Iterable[Item]:
    """Return the sections about clocks."""

    def clocks(label: str, tag: str, **readings: str | Reading) -> Item:
        labels = {"graphics": "Graphics", "sm": "SM", "mem": "Memory", "video": "Video"}
        items = (item(labels[name], f"{name}_clock", reading) for name, reading in readings.items())
        return section(label, tag, *items, display="CLOCK")

    def named(prefix: str, *domains: str) -> dict[str, str]:
        return {name.removesuffix("ory"): f"clocks.{prefix}.{name}" for name in domains}

    video = call(nvml.nvmlDeviceGetMaxClockInfo, nvml.NVML_CLOCK_VIDEO).counted_in("MHz")
    customer = call(nvml.nvmlDeviceGetMaxCustomerBoostClock, nvml.NVML_CLOCK_GRAPHICS)
    boost = call(nvml.nvmlDeviceGetAutoBoostedClocksEnabled)
    on_off = {0: "Off", 1: "On"}
    return (
        clocks("Clocks", "clocks", **named("current", "graphics", "sm", "memory", "video")),
        clocks(
            "Applications Clocks",
            "applications_clocks",
            **named("applications", "graphics", "memory"),
        ),
        clocks(
            "Default Applications Clocks",
            "default_applications_clocks",
            **named("default_applications", "graphics", "memory"),
        ),
        clocks("Deferred Clocks", "deferred_clocks", mem=PRIVATE)._replace(when=since(520)),
        clocks("Max Clocks", "max_clocks", **named("max", "graphics", "sm", "memory"), video=video),
        clocks(
            "Max Customer Boost Clocks",
            "max_customer_boost_clocks",
            graphics=customer.counted_in("MHz"),
        ),
        samples("SM Clock", nvml.NVML_PROCESSOR_CLK_SAMPLES, "MHz", "CLOCK"),
        samples("Memory Clock", nvml.NVML_MEMORY_CLK_SAMPLES, "MHz", "CLOCK"),
        section(
            "Clock Policy",
            "clock_policy",
            item("Auto Boost", "auto_boost", boost[0].worded(on_off)),
            item("Auto Boost Default", "auto_boost_default", boost[1].worded(on_off)),
            display="CLOCK",
        ),
    )
