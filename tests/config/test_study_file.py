from pathlib import Path

import pytest

from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study_file import parse_assignment, read_study_file, write_study_file
from hctnet_ray.errors import InputError

JOBS = Path(__file__).parents[2] / "jobs"
TEXT = (
    "split:\n  ratio: 3:1:1\ntrain:\n  lr: 3e-4\nreport:\n  positive: no\ndata:\n  label_map: {007: Ödem}\n"
)


def read(tmp_path, content):
    (tmp_path / "study.yaml").write_bytes(content)
    return resolve(read_study_file(tmp_path / "study.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_was_typed_however_the_file_was_saved(tmp_path, encoding):
    settings = read(tmp_path, TEXT.replace("\n", "\r\n").encode(encoding))
    assert (settings.split.ratio, settings.entries[0].train.lr) == ("3:1:1", 3e-4)
    assert (settings.report.positive, settings.data.label_map) == ("no", {"007": "Ödem"})


def test_a_file_in_a_windows_code_page_is_refused_with_the_fix(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, TEXT.encode("cp1252"))


def test_a_written_file_reads_back(tmp_path):
    settings = read(tmp_path, TEXT.encode())
    write_study_file(tmp_path / "again.yaml", settings.document())
    assert resolve(read_study_file(tmp_path / "again.yaml")).document() == settings.document()


def test_entries_can_share_settings_through_an_anchor(tmp_path):
    text = "methods:\n- &a {method: vit, train: {lr: 0.5}}\n- {<<: *a, method: hctnet}\n"
    assert [(e.method, e.train.lr) for e in read(tmp_path, text.encode()).entries] == [
        ("vit", 0.5),
        ("hctnet", 0.5),
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2 gives 'seed' a second time"),
        ("train:\n\tlr: 1\n", "line 2.*indent with plain spaces"),
        ('data:\n  table: "C:\\data.csv"\n', "line 2.*single quotes"),
        ("- hctnet\n", "not a study file"),
        ("format: 99\n", "Upgrade"),
        pytest.param("#" * 300_000, "limit of 256 KiB", id="long"),
        pytest.param(BOMB, "limit of 20,000 values", id="aliases"),
        pytest.param("[" * 100_000, "Cannot read", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text.encode())


@pytest.mark.parametrize(
    ("text", "value"),
    [("k=3:1:1", "3:1:1"), ("k=null", None), ("k=[1, 2]", ["1", "2"]), (r"k=[a-z]+_(\d+)", r"[a-z]+_(\d+)")],
)
def test_an_assignment_keeps_its_text(text, value):
    assert parse_assignment(text) == ("k", value)


def test_the_oct2017_study_is_the_papers():
    settings = resolve(read_study_file(JOBS / "oct2017.yaml"))
    assert (settings.preset, settings.split.folds, settings.split.ratio) == ("paper", 10, "1:1:8")
    assert (len(settings.entries), settings.noise.psnr) == (8, (26.91,))


def test_the_glaucoma_study_is_the_papers():
    settings = resolve(read_study_file(JOBS / "glaucoma.yaml"))
    assert (settings.split.holdout, settings.split.folds, settings.split.refit) == (0.2, 5, True)
    hybrid = settings.entries[-1]
    train = hybrid.upstream.train
    assert (hybrid.mlp.hidden, hybrid.mlp.lr, hybrid.upstream.input.scale) == (8, 0.001, 0.5)
    assert (train.optimizer, train.lr, train.loss, train.batch_size) == (
        "adadelta",
        0.005,
        "squared-hinge",
        32,
    )


@pytest.mark.parametrize("path", sorted(JOBS.glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_study_file_resolves(path):
    assert resolve(read_study_file(path)).entries
