import math

from hypothesis import given
from hypothesis import strategies as st

from convtool.passes.precision.search import units_to_cut, units_to_raise


def measure(errors):
    return lambda low: math.hypot(*(errors[unit] for unit in low))


def test_one_culprit_among_many_is_found_alone():
    errors = [1e-4] * 300
    errors[211] = 0.5
    assert units_to_raise(dict.fromkeys(range(300), 1.0), measure(errors), 1e-2, splits=2) == [211]


def test_spread_blame_is_not_split_past_the_limit():
    calls = []

    def error_of(low):
        calls.append(low)
        return 1e-3 * len(low) ** 0.5

    assert len(units_to_raise(dict.fromkeys(range(256), 1.0), error_of, 1e-2, splits=5)) <= 192
    assert len(calls) < 20


def test_of_two_equal_culprits_the_cheaper_is_raised():
    errors = [0.0, 0.009, 0.0, 0.009]
    assert units_to_raise({0: 1, 1: 1000, 2: 1, 3: 1}, measure(errors), 1e-2) == [3]


def test_an_overflow_is_placed_too():
    errors = [1e-4, math.inf, 1e-4, 1e-4, 1e-4]
    assert units_to_raise(dict.fromkeys(range(5), 1.0), measure(errors), 1e-2) == [1]


@given(st.lists(st.tuples(st.floats(0, 0.02), st.floats(1, 100)), min_size=1, max_size=80))
def test_what_is_left_always_fits(units):
    errors, costs = zip(*units, strict=True)
    raised = units_to_raise(dict(enumerate(costs)), measure(errors), 1e-2)
    assert measure(errors)(set(range(len(units))) - set(raised)) <= 1e-2


def test_a_cut_takes_a_bargain_that_it_does_not_need_and_no_more():
    errors, costs = [0.01, 0.004, 0.004, 0.0001], {0: 10, 1: 1, 2: 100, 3: 0.001}
    assert sorted(units_to_cut(costs, measure(errors), 0.8)) == [0, 1]


def test_a_cut_closes_a_short_and_cheap_gap():
    errors = [0.01, 0, 0.01, 0, 0.01, 0, 0, 0, 0.01]
    costs = dict.fromkeys(range(9), 1.0) | {3: 50.0}
    assert sorted(units_to_cut(costs, measure(errors), 0.1)) == [0, 1, 2, 4, 8]


def test_a_cut_does_not_trust_errors_that_cancel():
    signed = [0.01, 0.02, -0.02, 0.001]
    raised = units_to_cut(
        dict.fromkeys(range(4), 1.0), lambda low: abs(sum(signed[unit] for unit in low)), 0.4
    )
    assert sorted(raised) == [1, 2]


@given(
    st.lists(st.tuples(st.floats(1e-4, 0.02), st.floats(1, 100)), min_size=1, max_size=80),
    st.floats(0.05, 0.9),
)
def test_a_cut_leaves_at_most_its_share(units, remaining):
    errors, costs = zip(*units, strict=True)
    left = set(range(len(units))) - set(
        units_to_cut(dict(enumerate(costs)), measure(errors), remaining)
    )
    assert measure(errors)(left) <= remaining * math.hypot(*errors) * 1.001
