"""Allocators written in Python, as vLLM's and RMM's can be."""

import ctypes
import time

_CALLBACKS = []  # torch keeps only their addresses


def python_allocator(seconds_per_call=0.0):
    import torch

    runtime = ctypes.CDLL(None)

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def allocate(size, _device, _stream):
        time.sleep(seconds_per_call)
        address = ctypes.c_void_p()
        runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size))
        return address.value

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def free(address, *_):
        time.sleep(seconds_per_call)
        runtime.cudaFree(ctypes.c_void_p(address))

    _CALLBACKS.extend([allocate, free])
    allocator = torch._C._cuda_customAllocator(*(ctypes.cast(each, ctypes.c_void_p).value for each in (allocate, free)))
    _CALLBACKS.append(allocator)
    return allocator


def swap_allocator():
    import torch

    torch._C._cuda_changeCurrentAllocator(python_allocator())


def run_out_of_memory_in_cpp():
    """Torch's C interface catches the error, as its search for a cuDNN workspace does."""
    import torch

    library = ctypes.CDLL(f"{torch.__path__[0]}/lib/libtorch_cpu.so")
    size, stride, made = ctypes.c_int64(1 << 40), ctypes.c_int64(1), ctypes.c_void_p()
    kind = (library.aoti_torch_dtype_uint8(), library.aoti_torch_device_type_cuda(), 0)
    assert library.aoti_torch_empty_strided(
        ctypes.c_int64(1), ctypes.byref(size), ctypes.byref(stride), *kind, ctypes.byref(made)
    )
