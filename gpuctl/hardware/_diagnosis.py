"""What is installed, what is wrong, and what to do about it."""

from gpuctl import host
from gpuctl.errors import GpuError
from gpuctl.ffi import read_only
from gpuctl.hardware._backend import Finding, backends
from gpuctl.hardware._device import Device, all_devices


def diagnose() -> list[Finding]:
    """Examine every vendor's library, then each GPU, then the environment."""
    findings = [finding for backend in backends() for finding in backend.diagnose()]
    if any(backend.is_simulated() for backend in backends()):
        findings.insert(0, Finding(status="note", subject="Simulator", text="This is simulated."))
    try:
        gpus = all_devices()
    except GpuError:
        return findings  # The backend has described it.
    findings += [_dcgm(), *map(_examine, gpus)]
    if not gpus:
        advice = "None was found. To try gpuctl without one: gpuctl --simulate dgx-h100"
        findings.append(Finding(status="problem", subject="GPUs", text=advice))
    elif host.current.in_pid_namespace():
        advice = (
            "This is a container, so processes may be listed without names. "
            "To see them, share the host's PIDs (docker run --pid=host)."
        )
        findings.append(Finding(status="note", subject="Processes", text=advice))
    if read_only():
        text = "GPUCTL_READ_ONLY is set, so calls that could change a GPU are refused."
        findings.append(Finding(status="note", subject="Read-only", text=text))
    return findings


def _dcgm() -> Finding:
    from gpuctl.dcgm._library import dcgm

    try:
        text = f"Version {dcgm.major}, {dcgm.location('dcgmInit')}"
    except GpuError as error:
        text = f"{error}\nOnly gpuctl.engine, `health` and `diag` need it."
        return Finding(status="absent", subject="DCGM", text=text)
    return Finding(status="ok", subject="DCGM", text=text)


def _examine(gpu: Device) -> Finding:
    subject = f"GPU {gpu.index}"
    if gpu.lost:
        advice = "It is lost. Look for an Xid in `dmesg`, then reset the GPU or reboot."
        return Finding(status="problem", subject=subject, text=advice)
    snapshot = gpu.snapshot()
    if len(snapshot.missing) == len(snapshot.fields):
        reason = next(iter(snapshot.missing.values()))
        advice = f"It cannot be read: {reason}. Check this user's or job's access to its /dev file."
        return Finding(status="problem", subject=subject, text=advice)
    return Finding(status="ok", subject=subject, text=f"{gpu.name} at {gpu.pci_address}")
