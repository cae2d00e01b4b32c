import collections

from hypothesis import settings


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    places = collections.Counter(dict(report.user_properties).get("ran on") for report in reports)
    for place, count in places.items():
        if place:
            terminalreporter.write_line(f"{count} CUDA tests ran on {place}")


settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
