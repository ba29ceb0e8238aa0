"""NVML's opaque handles. Each also accepts the one that nvidia-ml-py makes."""

from gpuctl.ffi import Handle


class DeviceHandle(Handle):
    """A GPU or a MIG device."""

    _c_name_ = "nvmlDevice_t"
    _foreign_ = "struct_c_nvmlDevice_t"


class UnitHandle(Handle):
    """An S-class unit."""

    _c_name_ = "nvmlUnit_t"
    _foreign_ = "struct_c_nvmlUnit_t"


class EventSetHandle(Handle):
    """A set of device events to wait for."""

    _c_name_ = "nvmlEventSet_t"
    _foreign_ = "struct_c_nvmlEventSet_t"


class SystemEventSetHandle(Handle):
    """A set of system events to wait for."""

    _c_name_ = "nvmlSystemEventSet_t"
    _foreign_ = "struct_c_nvmlSystemEventSet_t"


class GpuInstanceHandle(Handle):
    """A MIG GPU instance."""

    _c_name_ = "nvmlGpuInstance_t"
    _foreign_ = "struct_c_nvmlGpuInstance_t"


class ComputeInstanceHandle(Handle):
    """A MIG compute instance."""

    _c_name_ = "nvmlComputeInstance_t"
    _foreign_ = "struct_c_nvmlComputeInstance_t"


class GpmSampleHandle(Handle):
    """A buffer for one sample of the GPU performance counters."""

    _c_name_ = "nvmlGpmSample_t"
    _foreign_ = "struct_c_nvmlGpmSample_t"


c_nvmlDevice_t = DeviceHandle
c_nvmlUnit_t = UnitHandle
c_nvmlEventSet_t = EventSetHandle
c_nvmlSystemEventSet_t = SystemEventSetHandle
c_nvmlGpuInstance_t = GpuInstanceHandle
c_nvmlComputeInstance_t = ComputeInstanceHandle
c_nvmlGpmSample_t = GpmSampleHandle
