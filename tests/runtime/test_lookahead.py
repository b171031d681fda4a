import threading
from contextlib import closing

import pytest

from plboost.runtime.lookahead import Lookahead


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_results_are_in_order_and_none_is_computed_twice(n_threads):
    begun = []

    def work(item, _):
        begun.append(item)
        return item["k"] ** 2

    with closing(Lookahead(n_threads)) as lookahead:
        assert lookahead.map(work, [{"k": k} for k in (3, 1, 3, 2)]) == [9, 1, 9, 4]
        assert lookahead.map(work, [{"k": k} for k in (4, 2)]) == [16, 4]
    assert sorted(item["k"] for item in begun) == [1, 2, 3, 4]


def test_one_thread_is_the_callers_and_makes_no_guesses():
    begun = []
    with closing(Lookahead(1)) as lookahead:
        lookahead.map(lambda item, _: begun.append((item, threading.current_thread())), "ab", "cd")
    assert begun == [(item, threading.current_thread()) for item in "ab"]


def test_a_guess_runs_beside_an_item_and_goes_on_until_it_is_asked_for():
    begun, both, may_end = [], threading.Barrier(2), threading.Event()

    def work(item, share):
        begun.append(item)
        both.wait(10)
        assert item == "a" or may_end.wait(10)
        return item, share.n_at_once, share.is_dropped.is_set()

    with closing(Lookahead(2)) as lookahead:
        assert lookahead.map(work, "a", "b") == [("a", 2, False)]
        may_end.set()
        assert lookahead.map(work, "b") == [("b", 2, False)]
    assert sorted(begun) == ["a", "b"]


def test_a_guess_gives_way_and_what_it_returns_then_is_not_kept():
    both, shares = threading.Barrier(2), []

    def work(item, share):
        if item != "guess":
            return both.wait(10) >= 0
        shares.append(share)
        if len(shares) > 1:
            return "whole"
        both.wait(10)
        assert share.is_dropped.wait(10)
        return "cut short"

    with closing(Lookahead(2)) as lookahead:
        assert lookahead.map(work, ["a"], ["guess"]) + lookahead.map(work, ["b", "c"]) == [True] * 3
        assert lookahead.map(work, ["guess"]) == ["whole"]


def test_the_error_of_a_guess_waits_until_it_is_asked_for():
    both = threading.Barrier(2)
    with closing(Lookahead(2)) as lookahead:
        assert lookahead.map(lambda item, _: (both.wait(10), 1 / item)[1], [2], [0]) == [0.5]
        with pytest.raises(ZeroDivisionError):
            lookahead.map(lambda item, _: item, [0])


def test_an_error_ends_the_other_items_and_all_threads():
    before, both, dropped = set(threading.enumerate()), threading.Barrier(2), []

    def work(item, share):
        both.wait(10)
        dropped.append(1 / item and share.is_dropped.wait(10))

    with pytest.raises(ZeroDivisionError), closing(Lookahead(2)) as lookahead:
        lookahead.map(work, [1, 0])
    assert dropped == [True]
    assert set(threading.enumerate()) <= before
