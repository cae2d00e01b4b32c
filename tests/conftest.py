import collections


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    places = collections.Counter(dict(report.user_properties).get("ran on") for report in reports)
    for place, count in places.items():
        if place:
            terminalreporter.write_line(f"{count} CUDA tests ran on {place}")
