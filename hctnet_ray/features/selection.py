"""García et al.'s feature selection, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data


class SignificanceSelector(SelectorMixin, BaseEstimator):
    """Keeps the features that differ between the classes and do not repeat a stronger feature.

    Give it standardised features. Those that Kolmogorov–Smirnov accepts as N(0, 1) get Student's t, the
    others Mann–Whitney's U; with more than two classes, one-way ANOVA and Kruskal–Wallis. Then, from the
    strongest down, a feature goes if its correlation with a kept one is significant and above
    `max_correlation`. If nothing is significant, the strongest feature is kept.

    After `fit`: `normal_`, `pvalues_` and `support_` for each feature, and `fell_back_`.

    >>> X = [[-1.2, 1], [-1, -1], [-0.8, 0], [0.8, 0], [1, 1], [1.2, -1]]
    >>> SignificanceSelector().fit(X, [0, 0, 0, 1, 1, 1]).get_support().tolist()
    [True, False]
    """

    def __init__(self, alpha: float = 0.05, max_correlation: float = 0.95) -> None:
        self.alpha = alpha
        self.max_correlation = max_correlation

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        self.normal_ = stats.ks_1samp(X, stats.norm.cdf, method="asymp").pvalue >= self.alpha
        self.pvalues_, strength = np.ones(X.shape[1]), np.full(X.shape[1], -1.0)
        classes = [X[y == label] for label in np.unique(y)]
        tests = (
            (stats.mannwhitneyu, stats.ttest_ind) if len(classes) == 2 else (stats.kruskal, stats.f_oneway)
        )
        varying = np.ptp(X, axis=0) > 0
        for normal, test in enumerate(tests):
            if len(classes) > 1 and (columns := varying & (self.normal_ == normal)).any():
                groups = [rows[:, columns] for rows in classes]
                self.pvalues_[columns] = test(*groups).pvalue
                # One scale for both tests, which still orders features whose p-values underflow.
                strength[columns] = stats.kruskal(*groups).statistic

        order = np.argsort(-strength, kind="stable")
        significant = order[self.pvalues_[order] < self.alpha]
        self.fell_back_ = not len(significant)
        self.support_ = np.zeros(X.shape[1], bool)
        self.support_[order[0] if self.fell_back_ else significant[self._distinct(X[:, significant])]] = True
        return self

    def _distinct(self, X: np.ndarray) -> list[int]:
        """The columns that do not repeat a kept column to their left."""
        t = stats.t.isf(self.alpha / 2, max(len(X) - 2, 1))
        limit = max(self.max_correlation, t / np.sqrt(len(X) - 2 + t**2))  # the least significant |r|
        correlation = np.abs(np.atleast_2d(np.corrcoef(X, rowvar=False)))
        kept: list[int] = []
        for column in range(X.shape[1]):
            if not (correlation[column, kept] > limit).any():
                kept.append(column)
        return kept

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
