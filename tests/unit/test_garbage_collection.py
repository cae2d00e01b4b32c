import gc

from gpudash.backend.python import garbage_collection
from tests.cuda.helpers import succeeds_in_a_fork

MORE_THAN_THRESHOLD = max(50_000, 2 * gc.get_threshold()[0])


def collects():
    before = gc.get_stats()
    kept = [[] for _ in range(MORE_THAN_THRESHOLD)]
    return bool(kept) and gc.get_stats() != before


def test_it_is_off_until_the_last_pause_ends_and_on_in_a_forked_child():
    first, second, thresholds = garbage_collection.paused(), garbage_collection.paused(), gc.get_threshold()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert not collects()
    assert succeeds_in_a_fork(lambda: 1 / collects())
    second.__exit__(None, None, None)
    assert (collects(), gc.get_threshold()) == (True, thresholds)


def test_what_the_program_does_meanwhile_stands():
    thresholds = gc.get_threshold()
    try:
        with garbage_collection.paused():
            gc.disable()
            gc.set_threshold(1234)
        assert (gc.isenabled(), gc.get_threshold()[0]) == (False, 1234)
    finally:
        gc.enable()
        gc.set_threshold(*thresholds)
