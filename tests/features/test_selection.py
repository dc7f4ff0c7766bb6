import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from hctnet_ray.features.selection import SignificanceSelector


def sample(classes, rows=240):
    rng = np.random.default_rng(1)
    labels = np.arange(rows) % classes
    signal = (labels == classes - 1).astype(float)
    normal = signal + rng.normal(size=rows)
    columns = [
        normal + rng.normal(0, 0.2, rows) - 0.2 * signal,  # a weaker copy of the next
        normal,
        np.exp(2 * (signal + rng.normal(size=rows))),
        np.repeat(rng.normal(size=rows // classes), classes),  # the same in every class
        np.ones(rows),
    ]
    return scale(np.column_stack(columns)), labels


@pytest.mark.parametrize(
    ("classes", "parametric", "by_rank"),
    [(2, stats.ttest_ind, stats.mannwhitneyu), (4, stats.f_oneway, stats.kruskal)],
)
def test_each_feature_gets_the_test_that_fits_it_and_the_weaker_copy_goes(classes, parametric, by_rank):
    features, labels = sample(classes)
    selector = SignificanceSelector().fit(features, labels)
    assert selector.normal_[1:3].tolist() == [True, False]
    for column, test in ((1, parametric), (2, by_rank)):
        groups = [features[labels == label, column] for label in range(classes)]
        assert selector.pvalues_[column] == pytest.approx(test(*groups).pvalue, rel=1e-6, abs=0)
    assert selector.get_support().tolist() == [False, True, True, False, False]
    assert not selector.fell_back_


def test_a_correlation_limit_of_one_keeps_copies():
    features, labels = sample(2)
    assert SignificanceSelector(max_correlation=1).fit(features, labels).get_support()[:3].all()


def test_noise_passes_as_often_as_alpha_says():
    features = scale(np.random.default_rng(0).normal(size=(100, 1000)))
    assert 30 < SignificanceSelector().fit(features, np.arange(100) % 2).get_support().sum() < 75


def test_the_strongest_feature_is_kept_when_none_passes():
    features, labels = sample(2)
    selector = SignificanceSelector(alpha=1e-200).fit(features[:, [4, 3, 1]], labels)
    assert selector.fell_back_
    assert selector.get_support().tolist() == [False, False, True]


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_scikit_learn_transformer():
    results = check_estimator(SignificanceSelector(), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []
