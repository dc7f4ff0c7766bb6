import numpy as np
import pytest
from sklearn import metrics as sk

from hctnet_ray.evaluation.metrics import confusion, overall, per_class


@pytest.mark.parametrize("classes", [2, 4, 20])
def test_metrics_match_scikit_learn(classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=900).astype(np.uint8)
    predictions = np.where(rng.random(900) < 0.6, labels, rng.integers(classes, size=900)).astype(np.uint8)
    counts = confusion(labels, predictions, classes)
    assert (counts == sk.confusion_matrix(labels, predictions)).all()
    assert overall(counts) == pytest.approx(
        {
            "oa": sk.accuracy_score(labels, predictions),
            "os": sk.recall_score(labels, predictions, average="macro"),
            "op": sk.precision_score(labels, predictions, average="macro"),
        }
    )
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, predictions)
    expected = {
        "accuracy": [sk.accuracy_score(labels == c, predictions == c) for c in range(classes)],
        "sensitivity": recall,
        "precision": precision,
        "specificity": [sk.recall_score(labels != c, predictions != c) for c in range(classes)],
        "f1": f1,
    }
    for name, values in per_class(counts).items():
        assert values == pytest.approx(expected[name]), name


def test_a_class_never_predicted_leaves_only_precision_undefined():
    assert overall([[3, 0], [1, 0]]) == pytest.approx({"oa": 0.75, "os": 0.5, "op": np.nan}, nan_ok=True)


def test_no_scans_leave_everything_undefined():
    assert np.isnan(list(overall(confusion([], [], 3)).values())).all()


def test_an_index_beyond_the_classes_is_not_counted_in_another_cell():
    with pytest.raises(ValueError, match="invalid entry"):
        confusion([0], [2], 2)
