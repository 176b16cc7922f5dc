"""A solver that takes most of its GPU's memory, through the CUDA driver alone. Two on one GPU could not both run."""

import ctypes
import time


def run(params, report):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if code := getattr(cuda, name)(*arguments):
            raise RuntimeError(f"{name} gave CUDA error {code}")

    count, total, uuid = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(16)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    call("cuDeviceGetUuid", uuid, 0)
    call("cuDeviceTotalMem_v2", ctypes.byref(total), 0)
    call("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, 0)
    call("cuMemAlloc_v2", ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(int(0.6 * total.value)))
    time.sleep(0.5)
    report(1, size=1e9 * (params["x"] > 0.5), devices=count.value)
    time.sleep(600 * (params["x"] > 0.5))
    return {"score": params["x"], "uuid": uuid.raw.hex()}
