import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rayca.report.statistics import holm, wilcoxon


@given(st.integers(0, 999), st.integers(1, 20))
def test_without_ties_the_p_value_is_scipys_exact_one(seed, pairs):
    first, second = np.random.default_rng(seed).normal(size=(2, pairs))
    assert wilcoxon(first, second) == pytest.approx(stats.wilcoxon(first, second, method="exact").pvalue)


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=8).filter(any))
def test_with_ties_and_zeros_the_p_value_is_scipys_over_all_signs(differences):
    expected = stats.wilcoxon(differences, zero_method="pratt", method=stats.PermutationMethod()).pvalue
    assert wilcoxon(np.array(differences, dtype=float), np.zeros(len(differences))) == pytest.approx(expected)


def test_past_twenty_pairs_the_test_is_the_papers():
    first, second = np.random.default_rng(0).integers(5, size=(2, 40)).astype(float)
    assert wilcoxon(first, second) == stats.wilcoxon(first, second, zero_method="pratt", correction=True).pvalue


def test_differences_equal_up_to_round_off_are_ties():
    first, second = np.array([0.5, 0.825, 0.375, 0.5, 0.9, 0.7]), np.array([0.475, 0.775, 0.325, 0.55, 0.8, 0.5])
    whole = stats.wilcoxon([1, 2, 2, -2, 4, 8], method=stats.PermutationMethod()).pvalue
    assert wilcoxon(first, second) == whole != stats.wilcoxon(first - second, method=stats.PermutationMethod()).pvalue


def test_no_difference_gives_one():
    assert wilcoxon(np.full(30, 0.1 + 0.2), np.full(30, 0.3)) == 1


def test_holm_multiplies_by_rank_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
