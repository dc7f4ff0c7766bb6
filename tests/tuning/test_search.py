import numpy as np
import pytest

from hctnet_ray.config.resolve import resolve
from hctnet_ray.errors import InputError
from hctnet_ray.tuning.history import History, Step
from hctnet_ray.tuning.search import Search
from hctnet_ray.tuning.space import Space


def space_of(method="hctnet", preset="paper", **tune):
    settings = resolve({"preset": preset, "tune": tune}, methods=method)
    return Space.around(settings.entries[-1].fitted_to(1000, (496, 768)), settings.tune.space), settings.tune


def search_in(folder, seed=0, **tune):
    return Search(*space_of(**tune), History.open(folder, {"name": "test"}), seed)


def play(search, score=lambda entry: 0.5, most=1000):
    entries = []
    while len(entries) < most and (assignment := search.assign()):
        entries.append(assignment.entry)
        search.advance(assignment.number, Step(progress=1, score=score(assignment.entry), loss=1))
    return entries


def test_the_default_space_lies_around_the_papers_settings():
    axes = space_of()[0].axes
    assert axes["model.patch_size"] == [2, 4, 7, 8, 14, 28]
    assert axes["model.depth"] == [4, 8, 12, 16, 24]
    assert (axes["train.lr"].log, axes["train.lr"].low * axes["train.lr"].high) == (
        True,
        pytest.approx(3e-4**2),
    )


@pytest.mark.parametrize("method", ["resnet50", "handcrafted-mlp", "handcrafted-svm", "hybrid"])
def test_every_kind_of_method_has_something_to_search(tmp_path, method):
    assert len(set(play(search_in(tmp_path, method=method, trials=4)))) == 4


@pytest.mark.parametrize("kind", ["optuna", "random", "grid"])
def test_the_presets_point_is_first_even_outside_the_space(tmp_path, kind):
    first, *others = play(search_in(tmp_path, search=kind, trials=12, space={"model.depth": "1,2,3"}))
    assert first.model.depth == 12
    assert sorted(entry.model.depth for entry in others) == [1, 2, 3]


@pytest.mark.parametrize("kind", ["optuna", "random", "grid"])
def test_impossible_combinations_are_never_launched(tmp_path, kind):
    space = {"model.heads": [2, 3, 5], "model.embedding": [20, 30], "model.patch_size": [4, 5]}
    entries = play(search_in(tmp_path, search=kind, space=space))[1:]
    assert {(e.model.heads, e.model.embedding) for e in entries} == {
        (2, 20),
        (5, 20),
        (2, 30),
        (3, 30),
        (5, 30),
    }
    assert {e.model.patch_size for e in entries} == {4}


def test_optuna_learns_where_the_good_points_are(tmp_path):
    def miss(entry):
        return abs(np.log(entry.train.lr / 1e-3))

    def late(kind):
        search = search_in(tmp_path / kind, search=kind, trials=40)
        return np.median([miss(entry) for entry in play(search, lambda entry: 1 - miss(entry) / 9)[20:]])

    assert late("optuna") < late("random") / 2


def test_an_interrupted_search_goes_on_as_an_unbroken_one(tmp_path):
    whole = play(search_in(tmp_path / "whole", trials=10))
    broken = search_in(tmp_path / "broken", trials=10)
    before = play(broken, most=4)
    broken.assign()
    assert before + play(search_in(tmp_path / "broken", trials=10)) == whole


def test_no_trial_starts_once_the_time_is_up(tmp_path):
    search = search_in(tmp_path, minutes=1e-9)
    assert len(play(search)) == 1
    assert not search_in(tmp_path, minutes=1e-9).has_more()


def test_only_a_completed_trial_wins(tmp_path):
    search = search_in(tmp_path)
    play(search, most=1)
    stopped = search.assign().number
    search.advance(stopped, Step(progress=0.5, score=0.9, loss=0.1))
    search.end(stopped, "stopped")
    assert search.history.winner.number == 0


def test_another_search_does_not_replace_a_stored_one(tmp_path):
    play(search_in(tmp_path), most=1)
    with pytest.raises(InputError, match="differs in: name"):
        History.open(tmp_path, {"name": "other"})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.dept": [1]}, "Did you mean model.depth"),
        ({"mlp.lr": [1]}, "cannot be searched"),
        ({"model.depth": ["deep"]}, "model.depth = 'deep'"),
        ({"train.lr": {"low": -1, "high": 1}}, "greater than 0"),
        ({"train.lr": {"low": 2, "high": 1}}, "below"),
        ({"model.patch_size": [5, 6]}, "must be multiples"),
        ({"train.label_smoothing": [0.1], "train.loss": ["squared-hinge"]}, "has no effect"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(space, message):
    with pytest.raises(InputError, match=message):
        space_of(space=space)


def test_a_search_in_which_all_ran_out_of_memory_is_tried_again(tmp_path):
    search = search_in(tmp_path, trials=2)
    while assignment := search.assign():
        search.end(assignment.number, "out of memory")
    again = search_in(tmp_path, trials=2)
    assert (len(play(again)), again.history.winner.number) == (2, 0)
