"""The timeline's bands: the largest call sites, each with a colour, and all the others together."""

import itertools

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis

COUNT = 8


def leading_sites(analysis: DeviceAnalysis) -> list[int]:
    """Picks the call sites that hold the most: at the peak, at the end or on average. The steadiest come first."""
    history, count = analysis.history, len(analysis.sites.all)
    allocations, sites = history.allocations, analysis.sites.of_stack[history.allocations.stack]
    lasting = (allocations.died - allocations.born) / (history.last_moment + 1)
    weights = (lasting, allocations.alive_at(history.peak_moment), allocations.alive_at(history.last_moment))
    mean, at_peak, at_end = (np.bincount(sites, allocations.size * weight, count) for weight in weights)
    most = np.maximum.reduce([mean, at_peak, at_end])
    leaders = [site for site in np.argsort(-most, kind="stable")[:COUNT].tolist() if most[site]]
    return sorted(leaders, key=lambda site: -mean[site] / most[site])


def telling_moments(analysis: DeviceAnalysis, first: int, last: int, columns: int, search: str) -> Ints:
    """The lowest and the highest moment of each column, so that thinning loses no peak."""
    history = analysis.history
    ticks, total = (
        history.ticks,
        history.allocations[analysis.alive(0, history.last_moment, search)].curve(history.last_moment),
    )
    if last - first <= 2 * columns:
        return np.arange(first, last + 1)
    edges = np.searchsorted(ticks, np.linspace(ticks[first], ticks[last], columns + 1)[1:-1]).clip(first, last)
    edges = np.unique([first, *edges, last + 1])
    spans = itertools.pairwise(edges)
    picks = [start + pick(total[start:end]) for start, end in spans for pick in (np.argmin, np.argmax)]
    return np.unique([first, *picks, *(edges[1:] - 1)])


def levels(analysis: DeviceAnalysis, leaders: list[int], moments: Ints, search: str) -> Ints:
    """Bytes by band and moment. The last band has the other sites."""
    allocations = analysis.history.allocations
    band_of_site = np.full(len(analysis.sites.all), len(leaders))
    band_of_site[leaders] = np.arange(len(leaders))
    band = band_of_site[analysis.sites.of_stack[allocations.stack]]
    size = allocations.size * analysis.alive(0, analysis.history.last_moment, search)
    change = np.zeros((len(leaders) + 1, len(moments) + 1), np.int64)
    np.add.at(change, (band, np.searchsorted(moments, allocations.born)), size)
    np.subtract.at(change, (band, np.searchsorted(moments, allocations.died)), size)
    return np.cumsum(change, axis=1)[:, :-1]
