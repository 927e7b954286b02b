"""A randomized sweep over the options of the three trend filters."""

from collections import Counter

from tests.random_problems import check_problem


def test_random_problems_are_certified_or_raise_an_expected_error():
    comparisons = []
    outcome_counts = Counter(check_problem(seed, comparisons) for seed in range(300))
    assert outcome_counts["compiled"] > 200
    assert outcome_counts["rejected"] < 25
    assert sum(comparisons) >= 10
