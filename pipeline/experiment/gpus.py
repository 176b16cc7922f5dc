"""How each vendor's GPUs show themselves to a process."""

import contextlib
import os

# Each vendor's device file, and the variables that choose its GPUs.
VENDORS = {
    "/dev/nvidiactl": ["CUDA_VISIBLE_DEVICES"],
    "/dev/kfd": ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"],
    "/dev/dri": ["ZE_AFFINITY_MASK"],
}
# AMD's runtime applies several of these one after another, so a run is given exactly one.
GPU_MASKS = (*(mask for masks in VENDORS.values() for mask in masks), "GPU_DEVICE_ORDINAL")
_DEVICES = (*VENDORS, "/dev/dxg")


def has_gpu_device() -> bool:
    return any(map(os.path.exists, _DEVICES))


def driver_started() -> bool:
    """Whether this process has started a GPU's driver, which would then not work in a forked child."""
    opened = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            opened.append(os.readlink(f"/proc/self/fd/{fd}"))
    return any(device in path for path in opened for device in _DEVICES)
