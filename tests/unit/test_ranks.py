import pytest

from gpudash.analysis.ranks import RankEvidence, compare, compare_run
from gpudash.model.job import Job
from gpudash.model.steps import TimeBreakdown

GIB = 1 << 30


def oddities(*ranks, group="run", benchmark=None):
    usual = {"command": "train.py", "group": group, "reserved_bytes": 10 * GIB, "utilization_percent": 95}
    jobs = [Job(pid=100 - rank, rank=rank, **usual | fields) for rank, fields in enumerate(ranks)]
    evidence = [RankEvidence(job, {"cudnn.benchmark": job.rank == benchmark}) for job in jobs]
    return [job.oddities for job in compare(evidence, {"cudnn.benchmark": False})]


def test_small_differences_and_unknown_figures_flag_nobody():
    assert not any(oddities({}, {"reserved_bytes": 11 * GIB, "utilization_percent": 80}, {"reserved_bytes": None}))


def test_the_rank_farthest_from_the_rest_is_flagged():
    found = oddities({}, {"reserved_bytes": 4 * GIB}, {}, {"utilization_percent": 30})
    assert found[1] == ("reserves 4.00 GiB where the others reserve 10.00 GiB",)
    assert (found[0], found[2], found[3]) == ((), (), ("is 30% busy where the others are 95% busy",))


def test_trouble_is_odd_only_if_not_shared():
    assert oddities({"ended": True}, {"oom_count": 1}) == [("has ended while others run",), ("ran out of memory",)]
    assert not any(oddities(*[{"oom_count": 1, "throttle_reasons": ("power cap",)}] * 2))


def test_unrelated_jobs_are_not_compared():
    assert not any(oddities({}, {"reserved_bytes": GIB, "oom_count": 1}, group=None))


def test_two_ranks_get_one_statement():
    found = oddities({"utilization_percent": 20}, {"reserved_bytes": 20 * GIB})
    assert found == [(), ("reserves 20.00 GiB and is 95% busy, where rank 0 reserves 10.00 GiB and is 20% busy",)]


@pytest.mark.parametrize("rank", [0, 1])
def test_of_two_ranks_the_one_that_left_the_default_is_flagged(rank):
    found = oddities({}, {}, benchmark=rank)
    assert (found[rank], found[1 - rank]) == (("has cudnn.benchmark = True",), ())


def test_a_rank_that_is_not_answering_is_flagged_and_not_those_that_wait_for_it():
    assert oddities({"utilization_percent": 0}, {"is_answering": False}, {}) == [(), ("is not answering",), ()]


def test_a_few_odd_ranks_are_all_named_but_of_many_only_the_farthest():
    def flagged(*ranks):
        return [rank for rank, found in enumerate(oddities(*ranks)) if found]

    assert flagged(*[{}] * 6, *[{"reserved_bytes": 20 * GIB}] * 2) == [6, 7]
    assert flagged(*[{}] * 6, *[{"throttle_reasons": ("heat",)}] * 2) == [6, 7]
    assert flagged(*[{}] * 5, *({"reserved_bytes": size * GIB} for size in (20, 22, 21))) == [6]


def test_a_rank_with_slower_steps_is_named_unless_it_keeps_in_step_through_the_others_pauses():
    slower = [{"step_seconds": 0.1}, {"step_seconds": 0.3}]
    assert oddities(*slower) == [(), ("takes 300 ms a step where the others take 100 ms",)]
    pace = TimeBreakdown(limit=None, verdict="", seconds=60, step_count=200)
    jobs = [Job(pid=rank, rank=rank, command="", **fields) for rank, fields in enumerate(slower)]
    assert not any(job.oddities for job in compare_run([RankEvidence(job, breakdown=pace) for job in jobs]))
