"""Figures that others have published: the HCTNet paper (Biosensors 12(7):542) and scikit-learn's manual."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.svm import SVC

from hctnet_ray.evaluation.metrics import overall, per_class
from hctnet_ray.evaluation.significance import holm, paired_t

# (table, method): each class's accuracy, sensitivity and precision; then OA, OS and OP. In percent.
TABLES = {
    (1, "Transfer learning"): (
        [[83.86, 89.53, 90.13, 88.99], [92.64, 36.00, 18.56, 92.18], [76.52, 74.61, 65.22, 77.55]],
        (76.26, 57.34, 73.47),
    ),
    (1, "VGG16"): (
        [[92.92, 94.20, 92.34, 93.90], [91.37, 78.79, 55.45, 93.57], [92.83, 78.43, 65.89, 88.02]],
        (86.68, 79.79, 81.29),
    ),
    (1, "ResNet"): (
        [[93.74, 95.88, 94.36, 95.75], [90.92, 85.23, 72.21, 96.08], [94.92, 84.60, 72.74, 91.01]],
        (89.87, 86.11, 85.82),
    ),
    (1, "IFCNN"): (
        [[93.45, 95.06, 93.95, 94.8], [91.09, 83.68, 65.80, 94.78], [94.16, 80.97, 72.92, 89.63]],
        (88.67, 83.84, 84.42),
    ),
    (1, "HCTNet"): (
        [[94.60, 96.14, 95.54, 96.84], [92.23, 87.96, 77.36, 96.73], [95.53, 84.42, 79.00, 93.50]],
        (91.56, 88.57, 88.11),
    ),
    (3, "Transfer learning"): (
        [[90.90, 81.45, 86.47], [68.37, 76.88, 83.49], [89.40, 79.10, 83.54]],
        (79.41, 76.25, 84.01),
    ),
    (3, "VGG16"): (
        [[92.76, 84.83, 89.79], [77.12, 79.76, 88.99], [86.90, 81.23, 87.45]],
        (83.69, 81.96, 85.20),
    ),
    (3, "ResNet"): (
        [[92.35, 87.48, 89.28], [71.73, 81.41, 93.26], [90.28, 86.12, 84.36]],
        (84.55, 82.13, 86.92),
    ),
    (3, "IFCNN"): (
        [[92.46, 86.54, 90.24], [71.71, 82.09, 91.78], [92.49, 83.10, 86.82]],
        (84.62, 81.86, 87.47),
    ),
    (3, "HCTNet"): (
        [[95.94, 86.61, 89.81], [82.60, 80.22, 93.39], [95.08, 85.29, 85.22]],
        (86.18, 85.40, 88.53),
    ),
}
# Two printed figures do not follow from their own class rows. These do.
CORRECTED = {(1, "Transfer learning"): {"os": 59.85}, (1, "IFCNN"): {"oa": 88.63}}


def from_class_rows(accuracy, sensitivity, precision):
    return {
        "oa": 100 - np.sum(100 - np.array(accuracy)) / 2,
        "os": np.mean(sensitivity),
        "op": np.mean(precision),
    }


@pytest.mark.parametrize("row", TABLES, ids=str)
def test_our_overall_metrics_follow_from_class_rows_as_the_papers_do(row):
    class_rows, printed = TABLES[row]
    expected = dict(zip(("oa", "os", "op"), printed, strict=True)) | CORRECTED.get(row, {})
    assert from_class_rows(*class_rows) == pytest.approx(expected, abs=0.02)

    sensitivity = np.array(class_rows[1])
    size = len(sensitivity)
    shares = np.where(np.eye(size), sensitivity[:, None], (100 - sensitivity[:, None]) / (size - 1))
    counts = shares * np.arange(1, size + 1)[:, None]
    ours = [100 * per_class(counts)[name] for name in ("accuracy", "sensitivity", "precision")]
    assert {name: 100 * value for name, value in overall(counts).items()} == pytest.approx(
        from_class_rows(*ours)
    )
    assert 100 * overall(counts)["os"] == pytest.approx(expected["os"], abs=0.02)


def test_holm_over_table_2():
    resnet = [0.0139, 0.0038, 0.0363]  # OA, OS, OP
    others = [*[0.00009] * 6, 0.0002, 0.0001, 0.0022]  # six are printed as below 0.0001
    assert holm(resnet + others)[:3] == pytest.approx([0.0278, 0.0114, 0.0363])


def test_t_tests_of_scikit_learns_statistical_comparison_of_models():
    points, labels = make_moons(noise=0.352, random_state=1, n_samples=100)
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    rbf, linear = (
        cross_val_score(SVC(kernel=kernel), points, labels, cv=folds, scoring="roc_auc")
        for kernel in ("rbf", "linear")
    )
    t, p = paired_t(rbf - linear, test_to_train=10 / 90)
    assert (t, p / 2) == pytest.approx((0.750, 0.227), abs=5e-4)
    assert paired_t(rbf - linear)[0] == pytest.approx(2.611, abs=5e-4)
