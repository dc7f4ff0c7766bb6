import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from hctnet_ray.evaluation.significance import holm, paired_t


def test_paired_t_matches_scipy():
    a, b = np.random.default_rng(0).random((2, 10))
    assert paired_t(a - b) == pytest.approx(tuple(stats.ttest_rel(a, b)))


def test_the_corrected_t_divides_by_the_folds_not_the_samples():
    # Mean 3 and variance 2.5 in five folds, with 1 test sample to 4: 3 / √(2.5 × (1/5 + 1/4)).
    t, p = paired_t([1, 2, 3, 4, 5], test_to_train=1 / 4)
    assert (t, p) == pytest.approx((8**0.5, 2 * stats.t.sf(8**0.5, 4)))


def test_no_difference_gives_a_p_of_one():
    assert paired_t([0, 0, 0]) == (0, 1)


@pytest.mark.parametrize("differences", [[0.1], [0.1, np.nan], [0.3 - 0.2, 0.1, 0.8 - 0.7]])
def test_t_is_undefined_without_a_spread(differences):
    assert np.isnan(paired_t(differences)).all()


def test_holm_matches_statsmodels():
    p = np.random.default_rng(0).random(15) ** 4
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def test_an_undefined_p_is_not_counted_as_a_test():
    assert holm([0.04, np.nan, 0.01]) == pytest.approx([0.04, np.nan, 0.02], nan_ok=True)
