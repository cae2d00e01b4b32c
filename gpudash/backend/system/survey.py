"""Reads the table of facts. It imports no torch, starts no CUDA and makes no context."""

from dataclasses import replace

from gpudash.backend import diagnosis
from gpudash.backend.drivers.selected import driver
from gpudash.backend.python import main_thread
from gpudash.backend.settings import values
from gpudash.backend.settings.spec import Values
from gpudash.backend.system import environment, gpu_health, table
from gpudash.backend.system.table import FactSpec, Needs, SectionSpec
from gpudash.backend.torch import torch_access
from gpudash.model import failures
from gpudash.model.system import Fact, Scalar, Section, System
from gpudash.model.units import format_field


def _may_have_gpu() -> bool:
    return not diagnosis.finds_no_gpu(driver.inventory())


def _why_not(needs: Needs) -> str | None:
    torch = torch_access.loaded()
    if needs is Needs.NOTHING or (torch and needs is Needs.TORCH):
        return None
    if torch and needs is Needs.CUDA_BUILD and torch.backends.cuda.is_built():
        return None
    if torch and needs is Needs.NO_HARM_IN_STARTING and (not torch.backends.cuda.is_built() or not _may_have_gpu()):
        return None
    return torch_access.why_cuda_is_off()


def _attempt(fact: FactSpec, *arguments: object) -> tuple[Scalar, str | None]:
    if fact.feature and (too_old := torch_access.lacks(fact.feature)):
        return None, too_old
    try:
        return fact.read(torch_access.loaded(), *arguments), None
    except (AttributeError, KeyError):
        return None, "this build of torch does not have it"
    except Exception as error:  # one fact must not cost the others
        return None, str(error).partition("\n")[0]


def _shown(key: str, value: Scalar) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and "shared" in key:  # kernels are sized against these, to the KiB
        return f"{value // 1024} KiB"
    return format_field(key, value)


def _fact(spec: FactSpec, answers: list[tuple[Scalar, str | None]], *, by_gpu: bool = False) -> Fact:
    found, reason = tuple(value for value, _ in answers), next((why for _, why in answers if why), None)
    return Fact(
        key=spec.key,
        label=spec.label,
        value=found if by_gpu else found[0],
        shown=tuple(_shown(spec.key, value) for value in found),
        missing={"value": reason} if reason else {},
    )


def _section(spec: SectionSpec, why_not: str | None = None) -> Section:
    def answer(fact: FactSpec) -> tuple[Scalar, str | None]:
        reason = why_not or _why_not(fact.needs)
        return (None, reason) if reason else _attempt(fact)

    return Section(title=spec.title, facts=tuple(_fact(fact, [answer(fact)]) for fact in spec.facts), note=spec.note)


def _section_by_gpu(spec: SectionSpec, count: int) -> Section:
    if not count:
        return _section(spec._replace(note=None), torch_access.why_cuda_is_off())
    facts = (_fact(fact, [_attempt(fact, index) for index in range(count)], by_gpu=True) for fact in spec.facts)
    columns = tuple(f"cuda:{index}" for index in range(count))
    return Section(title=spec.title, facts=tuple(facts), columns=columns, note=spec.note)


def _changed_settings(per_thread: Values) -> Section:
    present = {key: value if value is None else per_thread.get(key, value) for key, value in values.read_all().items()}
    changed = [key for key, value in present.items() if value not in (None, values.spec_of(key).default)]
    facts = tuple(
        Fact(key=f"setting.{key}", label=key, value=present[key], shown=(repr(present[key]),)) for key in changed
    )
    return Section(title="Settings that differ from their defaults", facts=facts, note=None if facts else "None.")


def _with_version_warnings(versions: Section) -> Section:
    found = {
        fact.key: [int(part) for part in str(fact.value).split(".")[:2] if part.isdecimal()] for fact in versions.facts
    }
    warnings = {}
    if found["driver.cuda_version"] and found["cuda.version"][:1] > found["driver.cuda_version"][:1]:
        warnings["cuda.version"] = (
            "torch needs a newer CUDA than the driver offers. Update the driver, or use an older build."
        )
    if found["cudnn.version"] and found["cudnn.version"] < found["cudnn.compiled_version"]:
        warnings["cudnn.version"] = (
            "An older cuDNN is loaded than torch was built against. Look for one in LD_LIBRARY_PATH."
        )
    return replace(versions, facts=tuple(replace(fact, warning=warnings.get(fact.key)) for fact in versions.facts))


def _swallowed_failures() -> Section:
    counts = dict(failures.counts)
    total, listed = sum(counts.values()), ", ".join(f"{doing} ({count:,})" for doing, count in counts.items())
    warning = f"gpudash itself has failed while {listed}. Set GPUDASH_DEBUG=1 to see why." if total else None
    fact = Fact(
        key="gpudash.failures", label="Failures that it swallowed", value=total, shown=(f"{total:,}",), warning=warning
    )
    return Section(title="gpudash", facts=(fact,))


def _of_this_thread() -> tuple[Section, Values]:
    return _section(table.THREAD), values.read_per_thread()


def survey() -> System:
    torch, is_started = torch_access.loaded(), torch_access.cuda_started()
    count = torch_access.device_count() if is_started else 0
    answer = main_thread.ask(_of_this_thread) if torch else _of_this_thread()
    on_main_thread, per_thread = answer or (_section(table.THREAD, "the main thread is inside a long native call"), {})
    sections = (
        _with_version_warnings(_section(table.VERSIONS)),
        gpu_health.section(),
        _section(table.PACKAGES),
        _section_by_gpu(table.GPUS, count),
        *([_section_by_gpu(table.peers(count), count)] if count else []),
        _section_by_gpu(table.CUDNN, count),
        environment.section(),
        _changed_settings(per_thread),
        _section(table.ALLOCATORS),
        on_main_thread,
        _section(table.PRECISION),
        _section(table.BACKENDS),
        _section(table.BUILD),
        _swallowed_failures(),
    )
    can_start = bool(torch and torch.backends.cuda.is_built() and not is_started and _may_have_gpu())
    return System(sections=sections, has_torch=torch is not None, can_start_cuda=can_start)
