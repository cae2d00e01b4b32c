import inspect
import re
import subprocess
import sys

import pytest

import gpudash
from gpudash.model.gpu import Process
from gpudash.model.result import Results
from tests import settings_manual
from tests.support import ROOT


def documented_names(manual):
    """Each name that begins a span of code, as in `name(...)`, `gpudash.name` or `name["key"]`."""
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", manual, flags=re.DOTALL))
    return {found[1] for span in spans if (found := re.match(r"(?:gpudash\.)?(?:runtime\.)?(\w+)(?:$|[(\[.])", span))}


@pytest.mark.parametrize(("module", "page"), [(gpudash, "api"), (gpudash.results, "api"), (gpudash.runtime, "runtime")])
def test_every_public_name_exists_and_is_documented(module, page):
    documented = documented_names((ROOT / f"docs/{page}.md").read_text())
    assert [name for name in module.__all__ if getattr(module, name) is None or name not in documented] == []


def test_a_word_in_prose_or_part_of_another_name_documents_nothing():
    assert documented_names("The memory of `start_time`, `gpudash.stop()` and `del mark`") == {"start_time", "stop"}


def test_importing_loads_no_dependency():
    code = "import sys; before = set(sys.modules); import gpudash; print(*set(sys.modules) - before)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert loaded - sys.stdlib_module_names == {"gpudash"}


def test_text_from_a_driver_stays_text():
    name = "<img src=x>\x1b[2J"
    process = Process(pid=1, name=name, user=None, used_bytes=None, is_self=False, missing={"user": name})
    for result in (process, Results([process], note=name)):
        assert "<img" not in result._repr_html_()
        assert "\x1b" not in repr(result)


def test_an_unknown_panel_is_refused_with_the_choices():
    with pytest.raises(gpudash.InvalidArgumentError, match="overview, memory, steps, streams, settings"):
        gpudash.show("memroy")


@pytest.mark.since(torch="2.10")  # the manual shows the newer name of the allocator's setter
def test_the_manual_of_settings_is_current():
    assert settings_manual.PATH.read_text() == settings_manual.current_text(), "run python -m tests.settings_manual"


def public_callables():
    """Functions, classes, and what gpudash defines on those classes."""
    found = [getattr(module, name) for module in (gpudash, gpudash.results, gpudash.runtime) for name in module.__all__]
    for owner in [type(gpudash.settings), *filter(inspect.isclass, found)]:
        found += [getattr(each, "fget", each) for name, each in inspect.getmembers(owner) if not name.startswith("_")]
    return {each for each in found if callable(each) and str(getattr(each, "__module__", "")).startswith("gpudash")}


@pytest.mark.filterwarnings("ignore:Widget.* is deprecated")  # listing a class's members reads them
def test_help_says_what_each_call_does_takes_and_gives():
    lacking = []
    for each in public_callables() - {gpudash.Dashboard.receive, gpudash.Dashboard.tick, gpudash.Curve.summary}:
        text = inspect.getdoc(each) or ""
        wanted = ["."]
        if inspect.isfunction(each):
            signature = inspect.signature(each)
            wanted += [f"    {name}: " for name in signature.parameters if name != "self"]
            wanted += ["Returns:"] * (len(wanted) > 1 and signature.return_annotation is not None)
        lacking += [f"{each.__qualname__}: {words}" for words in wanted if words not in text]
    assert lacking == []
