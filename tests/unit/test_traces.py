import gzip
import itertools
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudash
from gpudash.analysis.trace import chrome
from gpudash.analysis.trace.naming import is_communication, short_name
from gpudash.analysis.trace.page_data import TracePageData
from gpudash.analysis.trace.parse import parse
from gpudash.analysis.trace.trace_analysis import TraceAnalysis
from tests.snapshots import MARKUP, RECORDINGS, real_files, saved, training
from tests.traces import ADD, crowded, gpu, host, launched, step, written
from tests.unit.test_snapshot_files import inspect

AS_JSON = json.dumps({"traceEvents": step()})


def opened(events):
    return gpudash.Trace(TraceAnalysis(parse(chrome.from_value({"traceEvents": events})), "test"))


def micro(seconds):
    return round(1e6 * seconds, 3)


@pytest.mark.parametrize(("path", "expected"), real_files("streams"))
def test_real_traces_give_their_figures(path, expected):
    found = json.loads(inspect(path, "--json").stdout)["streams"]
    assert found.keys() == expected.keys()
    for key, figures in expected.items():
        assert {name: found[key][name] for name in figures} == pytest.approx(figures, abs=0.002)


def test_the_answers_of_a_step():
    trace = opened(step())
    [activity] = trace.gpus()
    assert (activity.busy_share, activity.host_wait_share, activity.limit) == (0.5, 0.5, "launching")
    assert (activity.copy_overlap_share, activity.communication_overlap_share) == (0.5, 0.25)
    assert [(each.stream, micro(each.busy_seconds)) for each in trace.streams()] == [(7, 440), (13, 100), (20, 80)]
    assert [(each.name, each.operator) for each in trace.kernels()[:2]] == [
        ("ampere_sgemm_128x64_nn", "aten::mm"),
        ("add (elementwise)", "aten::add"),
    ]
    [gap], [sync], [copy] = trace.gaps(), trace.syncs(), trace.pageable_copies()
    assert (micro(gap.at), micro(gap.idle_seconds)) == (400, 500)
    assert gap.host_activity.startswith("load batch")
    assert (sync.call, sync.operator, micro(sync.total_seconds)) == ("cudaStreamSynchronize", "aten::item", 300)
    assert (copy.operator, copy.size_bytes) == ("aten::copy_", 4096)
    assert list(pd.DataFrame(trace.work(at=(0, 0.0003)))["kind"]) == ["kernel", "copy", "collective"]
    assert [each.full_name for each in trace.work(search="ATEN::ADD")] == [ADD]
    assert MARKUP not in trace._repr_html_() + trace.plot_timeline().to_json()


@pytest.mark.parametrize(
    ("limit", "events"),
    [
        ("gpu", [*launched("a", 0, gpu("k", 10, 500)), *launched("b", 20, gpu("k", 511, 500))]),
        ("gpu", [*launched("a", 0, gpu("k", 10, 500)), host("Trace", "PyTorch Profiler (0)", -9000, 9600)]),
        ("launching", crowded(50)),
        ("communication", [*launched("a", 0, gpu("k", 10, 50)), *launched("b", 20, gpu("ncclKernel", 60, 500))]),
        ("host", [*launched("a", 0, gpu("k", 10, 50)), host("cpu_op", "slow", 100, 900)]),
        ("unknown", [gpu("k", 0, 10), gpu("k", 900, 10)]),
    ],
)
def test_the_limit_is_named(limit, events):
    assert opened(events).gpus()[0].limit == limit


def test_a_fused_kernel_named_after_a_collective_is_compute():
    trace = opened([gpu("triton_poi_fused_all_reduce_add_0", 0, 9), gpu("cross_device_all_reduce", 9, 9)])
    assert [each.kind for each in trace.work()] == ["kernel", "collective"]


def test_an_asynchronous_copy_to_pageable_memory_counts_as_a_wait():
    call = host("cuda_runtime", "cudaMemcpyAsync", 0, 90, correlation=1)
    copy = gpu("Memcpy DtoH (Device -> Pageable)", 10, 70, category="gpu_memcpy", correlation=1)
    trace = opened([call, copy, gpu("k", 80, 1)])
    assert [each.call for each in trace.syncs()] == ["cudaMemcpyAsync"]
    assert "only copying" in trace.verdict


@pytest.mark.parametrize(
    ("reason", "call"), [("CUPTI", None), ("launched none", "cudaMalloc"), ("reported none", "cudaLaunchKernel")]
)
def test_a_trace_without_kernels_says_why(reason, call):
    trace = opened([host("cpu_op", "aten::add", 0, 9), *[host("cuda_runtime", call, 1, 2)] * bool(call)])
    assert reason in trace.verdict
    assert reason in trace.kernels().note


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 40), st.integers(1, 3)), min_size=1, max_size=30))
def test_busy_time_is_the_union_in_any_order(works):
    trace = opened([gpu("k", start, length, stream) for start, length, stream in works])

    def covered(streams):
        return len({us for start, length, stream in works if stream in streams for us in range(start, start + length)})

    assert micro(trace.gpus()[0].busy_seconds) == covered({1, 2, 3})
    assert all(micro(each.busy_seconds) == covered({each.stream}) for each in trace.streams())


def of_2021(event):
    old = {"kernel": "Kernel", "gpu_memcpy": "Memcpy", "gpu_memset": "Memset", "cpu_op": "Operator"}
    return event | {"cat": old.get(event["cat"], event["cat"]), "tid": f"stream {event['tid']}"}


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(AS_JSON.encode()),
        AS_JSON.encode("utf-16"),
        json.dumps(step()[::-1]).encode(),
        json.dumps([{}, *map(of_2021, step())]).encode(),
        json.dumps([each | {"ts": each["ts"] + 1.7e15} for each in step()]).encode(),
        AS_JSON.encode().replace(b"sgemm", b"sg\xff\tmm"),
    ],
    ids=range(6),
)
def test_every_spelling_gives_the_same_streams(content, tmp_path):
    (tmp_path / "trace").write_bytes(content)
    assert gpudash.load_trace(tmp_path / "trace").streams() == opened(step()).streams()


BAD_FILES = {
    "cut short": AS_JSON[:-40],
    "damaged trace": '{"traceEvents": [{"ph": "X", "dur": []}]}',
    "not a number": json.dumps([gpu("k", "soon", 1)]),
    "no finite time": json.dumps([gpu("k", None, 1)]),
    "names no device": json.dumps([gpu("k", 1, 1, device="left")]),
    "30 days": json.dumps([gpu("k", 1, 1e300)]),
    "streams, and the limit": json.dumps([gpu("k", 1, 1, stream) for stream in range(5000)]),
    "none of its events": json.dumps([host("v8", "compile", 0, 1)]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_trace_is_refused_with_its_cause(cause, tmp_path):
    (tmp_path / "bad").write_text(BAD_FILES[cause])
    with pytest.raises(gpudash.FileFormatError, match=cause):
        gpudash.load_trace(tmp_path / "bad")


def test_wrong_files_and_arguments_are_named(tmp_path):
    with pytest.raises(gpudash.FileFormatError, match="load_snapshot"):
        gpudash.load_trace(saved(tmp_path / "snapshot", training()))
    trace = gpudash.load_trace(written(tmp_path / "trace", step()))
    assert trace.gpus()[0].name == "Test GPU"
    with pytest.raises(gpudash.UnknownDeviceError, match="It has: cuda:0"):
        trace.kernels(1)
    with pytest.raises(gpudash.InvalidArgumentError, match="a start and an end"):
        trace.work(at=(2, 1))
    with pytest.raises(gpudash.InvalidArgumentError, match="outside the trace"):
        trace.work(at=(100, 400))


def test_a_dense_stretch_is_merged_and_keeps_its_busy_time():
    page_data = TracePageData(opened(crowded(5000))._analysis)
    bars, resolution = page_data.bars(0, 10**8, columns=100, most=1000)
    on_gpu = bars.take(bars.lane == 0)
    assert (resolution, len(on_gpu.start), on_gpu.count.sum(), on_gpu.busy.sum()) == (10**6, 100, 5000, 10**7)
    assert page_data.bars(0, 10**5, columns=100, most=1000)[1] == 0


@pytest.mark.parametrize(
    ("full", "short"),
    [
        (ADD, "add (elementwise)"),
        ("void cudnn::detail::dgrad_engine<float, 512>(int)", "dgrad_engine"),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm>(Params)", "cutlass_80_tensorop_s1688gemm"),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("std::enable_if<(N>0)&&ns::c<T>::ok, void>::type ns::norm_kernel<T, 8>(T*, int)", "norm_kernel"),
        (
            "void at::native::elementwise_kernel_manual_unroll<128, 4, at::native::MulFunctor<float>>(int)",
            "Mul (elementwise)",
        ),
    ],
)
def test_kernels_get_readable_names(full, short):
    assert short_name(full) == short


@pytest.mark.parametrize(
    ("name", "communicates"),
    [
        ("void deep_ep::internode::dispatch<true, 8>(int4*, float*)", True),
        ("void deep_ep::internode::combine<true, 2, __nv_bfloat16>(int4*)", True),
        ("nvshmemi_proxy_rma_entrypoint(void*)", True),
        ("rccl_main_kernel(ncclDevComm*)", True),
        ("void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)", True),
        ("void deep_ep::internode::get_dispatch_layout<256, 32>(long const*)", False),
        ("void moe::dispatch_tokens<float>(nvshmem_team_t)", False),
    ],
)
def test_communication_is_told_from_compute(name, communicates):
    assert is_communication(name) == communicates


# As Kineto lays it out, with a name, a note and an argument that it has not escaped.
UNESCAPED = r"""{
  "schemaVersion": 1,
  "note": "a "quoted" word",
  "traceEvents": [
  {
    "ph": "X", "cat": "user_annotation", "name": "{"mode": "eval"}(3): run", "pid": 9, "tid": 1,
    "ts": 100, "dur": 50,
    "args": {
      "External id": 1, "Call stack": "C:\users\x.py(3)", "Concrete Inputs": [inf]
    }
  },
  {
    "ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]",
    "pid": 9, "tid": 1, "ts": 105
  },
  {
    "ph": "X", "cat": "kernel", "name": "k<"a",
"b">", "pid": 0, "tid": 7,
    "ts": 110, "dur": 20,
    "args": {
      "device": 0, "stream": 7, "occupancy": nan
    }
  }
  ]
}"""


def test_what_the_profiler_left_unescaped_is_mended_with_a_warning(tmp_path):
    (tmp_path / "trace.json").write_text(UNESCAPED)
    trace = gpudash.load_trace(tmp_path / "trace.json")
    assert [(each.full_name, micro(each.total_seconds)) for each in trace.kernels()] == [('k<"a",\n"b">', 20)]
    assert "invalid JSON in 5 places" in str(trace)


def test_a_trace_from_a_build_without_kineto_has_only_the_cpu(tmp_path):
    event = {"name": "aten::add", "ph": "X", "ts": 1, "dur": 100, "tid": 1, "pid": "CPU functions"}
    (tmp_path / "trace.json").write_text(json.dumps([event | {"ts": 0}, event | {"ts": 200}]))
    trace = gpudash.load_trace(tmp_path / "trace.json")
    assert ("without Kineto" in trace.verdict, micro(trace.duration_seconds)) == (True, 300)


@pytest.mark.parametrize(("category", "reason"), [("cuda_profiler_range", "hardware counters"), ("xpu_runtime", "XPU")])
def test_a_trace_of_another_kind_does_not_blame_cupti(category, reason):
    assert reason in opened([host("cuda_runtime", "cudaLaunchKernel", 1, 2), host(category, "k", 3, 4)]).verdict


def steps_taking(*lengths):
    """The GPU works for the last 900 µs of each."""
    starts = itertools.accumulate(lengths, initial=10)
    pairs = list(zip(starts, lengths, strict=False))
    marks = [host("user_annotation", f"ProfilerStep#{at}", at, length) for at, length in pairs]
    works = [
        each for at, length in pairs for each in launched("a", at + length - 910, gpu("k", at + length - 900, 900))
    ]
    return opened([*launched("a", 10, gpu("k", 20, 5)), *marks, *works])


def test_the_verdict_is_about_the_steady_steps():
    trace = steps_taking(50_000, 1000, 1000, 1000)
    [activity] = trace.gpus()
    assert (activity.limit, micro(activity.warm_up_seconds)) == ("gpu", 50_000)
    assert "The first step took 50 ms" in trace.verdict
    assert trace.gpus(at=(0, 0.05))[0].limit == "launching"
    assert "warm-up" not in steps_taking(1500, 1000, 1000, 1000).verdict


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the real traces are absent")
def test_a_real_trace_with_a_slow_first_step_is_limited_by_its_gpu():
    verdict = gpudash.load_trace(RECORDINGS / "traces/2021_resnet50_multistream.json.gz").verdict
    assert "The GPU was the limit: it was busy 89%" in verdict
    assert "for 5 steady steps" in verdict


def test_a_list_of_gaps_says_where_it_was_cut():
    assert opened(crowded(50)).gaps().note == "These are the 15 longest of 49."
