from gpudash.analysis.ranks import compare
from gpudash.model.job import Job

GIB = 1 << 30


def oddities(*ranks, group="run"):
    usual = {"command": "train.py", "group": group, "reserved_bytes": 10 * GIB, "utilization_percent": 95}
    jobs = [Job(pid=100 - rank, rank=rank, **usual | fields) for rank, fields in enumerate(ranks)]
    return [job.oddities for job in compare(jobs, {job.pid: {} for job in jobs})]


def test_small_differences_and_unknown_figures_flag_nobody():
    assert not any(oddities({}, {"reserved_bytes": 11 * GIB, "utilization_percent": 80}, {"reserved_bytes": None}))


def test_the_rank_farthest_from_the_rest_is_flagged():
    found = oddities({}, {"reserved_bytes": 4 * GIB}, {}, {"utilization_percent": 30})
    assert found[1] == ("reserves 4.00 GiB where the others reserve 10.00 GiB",)
    assert (found[0], found[2], found[3]) == ((), (), ("is 30% busy where the others are 95% busy",))


def test_of_two_ranks_the_fuller_and_the_idler_are_flagged():
    first, second = oddities({"reserved_bytes": 20 * GIB}, {"utilization_percent": 20})
    assert (first[0].startswith("reserves"), second[0].startswith("is 20%")) == (True, True)


def test_trouble_is_odd_only_if_not_shared():
    assert oddities({"ended": True}, {"oom_count": 1}) == [("has ended while others run",), ("ran out of memory",)]
    assert not any(oddities(*[{"oom_count": 1, "throttle_reasons": ("power cap",)}] * 2))


def test_unrelated_jobs_are_not_compared():
    assert not any(oddities({}, {"reserved_bytes": GIB, "oom_count": 1}, group=None))
