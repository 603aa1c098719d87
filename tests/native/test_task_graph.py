"""Small graphs end as worked out by hand, and the C loop agrees with its Python twin on any."""

import numpy as np
import pytest
from pytest import approx

from megascale._native import c_extension
from megascale._native.task_graph import TaskGraph

needs_c = pytest.mark.skipif(not c_extension(), reason="the C extension is not built")


@pytest.fixture(params=["C", "protobuf"])
def graph(request, monkeypatch):
    monkeypatch.setenv("MEGASCALE_SCANNER", request.param)
    return TaskGraph(links=1)


def test_tasks_on_a_link_share_it(graph):
    graph.tasks([3, 1, 2], 0, earliest=[0, 1, 10])
    assert graph.play().tolist() == [4, 3, 12]


def test_a_larger_share_ends_sooner_and_the_link_is_never_idle(graph):
    graph.tasks([3, 3], 0, earliest=0, share=[3, 1])
    assert graph.play().tolist() == [4, 6]


def test_a_queue_serves_one_at_a_time_as_they_came(graph):
    graph.tasks([3, 1, 2], 1, earliest=[1, 0, 2])
    assert graph.play().tolist() == [4, 1, 6]


def test_a_task_waits_for_the_last_of_its_edges(graph):
    first, last = graph.tasks([1, 5], earliest=0), graph.tasks(2)
    graph.edges(first, last, [7, -1])
    assert graph.play().tolist() == [1, 5, 10]


def test_tasks_that_wait_for_each_other_never_end(graph):
    tasks = graph.tasks([1, 1, 1], earliest=0)
    graph.edges(tasks[:2], tasks[1::-1])
    assert graph.play() == approx([np.nan, np.nan, 1], nan_ok=True)


@needs_c
@pytest.mark.parametrize("seed", range(20))
def test_the_twins_agree(seed, monkeypatch):
    random, graph = np.random.default_rng(seed), TaskGraph(links=3)
    work, earliest = random.integers(0, 9, (2, 200))
    graph.tasks(work, random.integers(-1, 5, 200), earliest, random.uniform(0.1, 3, 200))
    ends = np.sort(random.integers(0, 200, (2, 300)), axis=0)
    before, after = ends[:, ends[0] != ends[1]]
    graph.edges(before, after, random.uniform(-1, 3, len(before)))
    in_c = graph.play()
    monkeypatch.setenv("MEGASCALE_SCANNER", "protobuf")
    assert np.isfinite(in_c).all()
    assert graph.play() == approx(in_c)


@needs_c
def test_an_edge_to_no_task_is_refused():
    graph = TaskGraph(links=0)
    graph.edges(graph.tasks([1]), np.array([1]))
    with pytest.raises(ValueError, match="out of range"):
        graph.play()
