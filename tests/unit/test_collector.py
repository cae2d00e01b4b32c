import gc

from gpudash.backend import collector
from tests.cuda.helpers import succeeds_in_a_fork


def test_it_is_off_until_the_last_pause_ends_and_on_in_a_forked_child():
    first, second = collector.paused(), collector.paused()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert not gc.isenabled()
    assert succeeds_in_a_fork(lambda: 1 / gc.isenabled())
    second.__exit__(None, None, None)
    assert gc.isenabled()


def test_a_program_that_turned_it_off_keeps_it_off():
    gc.disable()
    try:
        with collector.paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
