"""Work that is shared out among processes."""

import multiprocessing
import os
import time
from itertools import count, islice

import pytest

from promptkit import ModelError, PromptkitError
from promptkit.batch.workers import map_in_order

pytestmark = pytest.mark.slow


def negated(number):
    time.sleep(0.01)
    return -number, os.getpid()


def fails_in_a_worker(how):
    time.sleep(0.01)
    if multiprocessing.parent_process():
        if how == "raises":
            raise ModelError("It cannot.", code="no_template")
        os._exit(1)


def test_work_starts_at_once_passes_to_the_workers_and_keeps_its_order():
    processes = []
    results = map_in_order(negated, count(), 2)
    for number, (task, (result, process)) in enumerate(islice(results, 6000)):
        assert (task, result) == (number, -number)
        processes.append(process)
        if len(set(processes[-20:]) - {os.getpid()}) == 2 and os.getpid() not in processes[-20:]:
            break
    results.close()
    assert (processes[0], len(set(processes))) == (os.getpid(), 3)
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(("how", "code"), [("raises", "no_template"), ("dies", "worker_lost")])
def test_a_workers_failure_is_raised(how, code):
    with pytest.raises(PromptkitError) as caught:
        list(map_in_order(fails_in_a_worker, [how] * 6000, 2))
    assert caught.value.code == code
    assert multiprocessing.active_children() == []
