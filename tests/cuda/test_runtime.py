import re
import threading
from pathlib import Path

import pytest

import gpudash
from gpudash import runtime
from tests.cuda.helpers import block, cuda_has_started, has_context, keep_busy


def test_devices_and_host_pointers_start_nothing():
    import torch

    assert torch.device("cuda:256") == torch.device("cuda:0")
    for wrong in [
        ("cuda:256",),
        ("cuda", 128),
        (300,),
        (-1,),
        ("cuda:01",),
        ("CUDA",),
        ("cuda:0", 1),
        (True,),
        ("",),
        (None,),
    ]:
        with pytest.raises(gpudash.InvalidArgumentError):
            runtime.parse_device(*wrong)
    assert [str(runtime.parse_device(each)) for each in (1, "cpu", torch.device("cuda:127"))] == [
        "cuda:1",
        "cpu",
        "cuda:127",
    ]
    assert [runtime.same_device("cuda", other) for other in (0, "cuda:1", "cpu")] == [True, False, False]
    assert (runtime.pointer(torch.ones(1)).kind, runtime.capture_status()) == ("host", "none")
    with pytest.raises(gpudash.InvalidArgumentError, match="no data"):
        runtime.pointer(torch.ones(1, device="meta"))
    assert not cuda_has_started()


@pytest.mark.gpus(2)
def test_work_on_the_second_gpu_leaves_the_first_without_a_context():
    import torch

    stream = runtime.pool_stream("cuda:1", priority=-2)
    assert (stream.device.index, stream.priority) == (1, -2)
    with pytest.raises(gpudash.InvalidArgumentError, match="most urgent"):
        runtime.pool_stream(1, priority=-99)
    assert runtime.set_stream(stream) == runtime.default_stream(1) == runtime.external_stream(0, 1)
    assert (runtime.current_stream(1), torch.cuda.current_device()) == (stream, 0)
    assert runtime.external_stream(stream.cuda_stream, 1).cuda_stream == stream.cuda_stream
    runtime.wait_event(runtime.record_event(stream), stream)
    runtime.synchronize_stream(stream)
    assert runtime.query_stream(stream)
    tensor = block(3, "cuda:1")
    assert runtime.pointer(tensor.data_ptr() + 100).device_index == 1
    gpudash.settings["allocator.expandable_segments"] = True
    assert runtime.pointer(block(300, "cuda:1")).kind == "device"
    assert gpudash.system()["gpu.has_context"][:2] == (False, True)
    assert not has_context(0)


def test_events_order_and_time_work():
    import torch

    first, second = runtime.pool_stream(), runtime.pool_stream()
    start = runtime.record_event(first)
    keep_busy(first, 2)
    runtime.wait_event(runtime.record_event(first), second)
    assert not runtime.query_stream(second)
    assert runtime.elapsed_seconds(start, runtime.record_event(second)) > 1
    assert runtime.query_stream(first)
    with pytest.raises(gpudash.InvalidArgumentError, match="not been recorded"):
        runtime.wait_event(torch.cuda.Event())
    with pytest.raises(gpudash.InvalidArgumentError, match="enable_timing"):
        runtime.elapsed_seconds(start, first.record_event())
    with pytest.raises(gpudash.InvalidArgumentError, match="external_stream"):
        runtime.query_stream(first.cuda_stream)


def test_no_call_ruins_a_capture():
    import torch

    tensor, other, graph, seen = block(1), runtime.pool_stream(), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        tensor + 1
        assert runtime.capture_status() == "active"
        for call in (runtime.query_stream, runtime.synchronize_stream):
            with pytest.raises(gpudash.UnavailableError, match="being captured"):
                call()
        thread = threading.Thread(target=lambda: seen.append(runtime.query_stream(other)))
        thread.start()
        thread.join()
        gpudash.system()
    graph.replay()
    assert (seen, runtime.capture_status()) == ([True], "none")


@pytest.mark.simulator
def test_codes_are_those_of_the_headers():
    import torch

    def header_text(name):
        return next(Path(torch.__path__[0]).parent.glob(f"nvidia/*/include/{name}")).read_text()

    for library, header in {
        "cublas": "cublas_api.h",
        "cusparse": "cusparse.h",
        "cusolver": "cusolver_common.h",
    }.items():
        statuses = re.findall(rf"({library.upper()}_STATUS_\w+)\s*=\s*(\d+)", header_text(header))
        assert len(statuses) >= 10
        assert [runtime.status_name(library, int(code)) for _, code in statuses] == [name for name, _ in statuses]
    cudnn = header_text("cudnn_graph.h")
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        found = runtime.cudnn_data_type(dtype)
        assert re.search(rf"{found.name}\s*= {found.code},", cudnn)
        assert found.size_bytes == dtype.itemsize
    for wrong in (lambda: runtime.status_name("cublas", 2), lambda: runtime.cudnn_data_type(torch.int8)):
        with pytest.raises(gpudash.InvalidArgumentError):
            wrong()
