"""Small kernel traces of our own. Times are microseconds."""

import json

from tests.snapshots import MARKUP

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, char*>(int, char*)"


def host(category, name, start, length, thread=1, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": thread, "ts": start, "dur": length, "args": args}


def gpu(name, start, length, stream=7, category="kernel", device=0, **args):
    return host(category, name, start, length, stream, device=device, stream=stream, **args) | {"pid": device}


def launched(operator, at, work):
    """An operator of 10 µs, its launch, and the work."""
    work["args"]["correlation"] = at
    return [host("cpu_op", operator, at, 10), host("cuda_runtime", "cudaLaunchKernel", at + 2, 8, correlation=at), work]


def step():
    """The GPU works from 10 to 400, and from 900 to 1010. In between, the host loads a batch."""
    return [
        *launched("aten::mm", 0, gpu("ampere_sgemm_128x64_nn", 10, 290)),
        *launched("aten::copy_", 20, gpu("Memcpy HtoD (Pageable -> Device)", 250, 100, 13, "gpu_memcpy", bytes=4096)),
        *launched("nccl:all_reduce", 40, gpu("ncclDevKernel_AllReduce_Sum_f32", 280, 80, 20)),
        *launched(MARKUP, 60, gpu(f"{MARKUP}_kernel", 360, 40)),
        host("cpu_op", "aten::item", 100, 310),
        host("cuda_runtime", "cudaStreamSynchronize", 105, 300),
        gpu("Stream Sync", 400, 300, category="cuda_sync"),
        host("user_annotation", "load batch", 420, 460),
        *launched("aten::add", 890, gpu(ADD, 900, 100)),
        *launched("aten::zero_", 910, gpu("Memset (Device)", 1000, 10, category="gpu_memset")),
    ]


def crowded(count):
    """A kernel of 2 µs in every 20."""
    return [each for n in range(count) for each in launched("aten::add", 20 * n, gpu(ADD, 20 * n + 10, 2))]


def written(path, events):
    path.write_text(json.dumps({"deviceProperties": [{"id": 0, "name": "Test GPU"}], "traceEvents": events}))
    return path


def steps_of(count, *, gemm=300, collective=0, first_gemm=None, name="ampere_sgemm_128x64_nn"):
    """Each step has a matrix product, an addition of 100 µs and perhaps a collective, one after another."""
    events, start = [], 0
    for number in range(count):
        product = first_gemm if first_gemm and not number else gemm
        works = [(name, product), (ADD, 100), ("ncclDevKernel_AllReduce_Sum_f32", collective)]
        events.append(host("user_annotation", f"ProfilerStep#{number}", start, product + 100 + collective))
        for kernel, length in works:
            events += [gpu(kernel, start, length)] if length else []
            start += length
    return events
