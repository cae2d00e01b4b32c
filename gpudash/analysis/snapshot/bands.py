"""The timeline's bands: the largest call sites, each with a colour, and all the others together."""

import itertools

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.answers import Answers

COUNT = 8


def leading_sites(answers: Answers) -> list[int]:
    """By what each holds at the peak, at the end or on average, whichever is most. The steadiest come first."""
    past, count = answers.past, len(answers.sites.all)
    allocations, sites = past.allocations, answers.sites.of_stack[past.allocations.stack]
    lasting = (allocations.died - allocations.born) / (past.last_moment + 1)
    weights = (lasting, allocations.alive_at(past.peak_moment), allocations.alive_at(past.last_moment))
    mean, at_peak, at_end = (np.bincount(sites, allocations.size * weight, count) for weight in weights)
    most = np.maximum.reduce([mean, at_peak, at_end])
    leaders = [site for site in np.argsort(-most, kind="stable")[:COUNT].tolist() if most[site]]
    return sorted(leaders, key=lambda site: -mean[site] / most[site])


def telling_moments(answers: Answers, first: int, last: int, columns: int, search: str) -> Ints:
    """The lowest and the highest moment of each column, so that thinning loses no peak."""
    past = answers.past
    ticks, total = past.ticks, past.allocations[answers.alive(0, past.last_moment, search)].curve(past.last_moment)
    if last - first <= 2 * columns:
        return np.arange(first, last + 1)
    edges = np.searchsorted(ticks, np.linspace(ticks[first], ticks[last], columns + 1)[1:-1]).clip(first, last)
    edges = np.unique([first, *edges, last + 1])
    spans = itertools.pairwise(edges)
    picks = [start + pick(total[start:end]) for start, end in spans for pick in (np.argmin, np.argmax)]
    return np.unique([first, *picks, *(edges[1:] - 1)])


def levels(answers: Answers, leaders: list[int], moments: Ints, search: str) -> Ints:
    """Bytes by band and moment. The last band has the other sites."""
    allocations = answers.past.allocations
    band_of_site = np.full(len(answers.sites.all), len(leaders))
    band_of_site[leaders] = np.arange(len(leaders))
    band = band_of_site[answers.sites.of_stack[allocations.stack]]
    size = allocations.size * answers.alive(0, answers.past.last_moment, search)
    change = np.zeros((len(leaders) + 1, len(moments) + 1), np.int64)
    np.add.at(change, (band, np.searchsorted(moments, allocations.born)), size)
    np.subtract.at(change, (band, np.searchsorted(moments, allocations.died)), size)
    return np.cumsum(change, axis=1)[:, :-1]
