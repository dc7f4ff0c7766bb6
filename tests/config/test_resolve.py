import pytest

from hctnet_ray.config.catalogue import METHODS
from hctnet_ray.config.presets import PRESETS
from hctnet_ray.config.resolve import resolve
from hctnet_ray.errors import InputError


def only(*arguments, **options):
    (entry,) = resolve(*arguments, **options).entries
    return entry


def test_the_defaults_are_hctnet_and_the_default_preset():
    settings = resolve()
    assert (settings.preset, [entry.label for entry in settings.entries]) == ("default", ["hctnet"])


def test_the_paper_preset_is_the_papers():
    settings = only({"preset": "paper"}).effective()
    expected = {
        "input.height": 224,
        "input.width": 224,
        "input.crop": "none",
        "model.depth": 12,
        "model.norm": "none",
        "model.attention_scale": "embedding",
        "train.init": "xavier",
        "train.optimizer": "adam",
        "train.lr": 3e-4,
        "train.weight_decay": 1e-4,
        "train.batch_size": 32,
        "train.schedule": "step",
        "train.step_epochs": 10,
        "train.step_factor": 0.1,
        "train.loss": "cross-entropy",
        "train.keep": "best",
    }
    assert {key: settings[key] for key in expected} == expected
    extras = "class_balance label_smoothing averaging flip rotate zoom shift intensity noise flip_test"
    assert not any(settings[f"train.{key}"] for key in extras.split())


def test_later_sources_win_preset_then_file_then_entry_then_flags():
    document = {
        "preset": "paper",
        "train": {"lr": "1e-3", "batch_size": "8"},
        "methods": ["vit", {"method": "hctnet", "train": {"lr": "2e-3", "batch_size": "4"}}],
    }
    vit, hctnet = resolve(document, {"train.batch_size": "16"}).entries
    assert (vit.train.lr, hctnet.train.lr, hctnet.train.batch_size) == (1e-3, 2e-3, 16)


def test_a_flag_can_reach_one_entry():
    entries = resolve(
        {}, {"methods.timm-resnet18.a1_in1k.train.lr": "0.5"}, "timm:resnet18,timm:resnet18.a1_in1k"
    ).entries
    assert [entry.train.lr == 0.5 for entry in entries] == [False, True]


def test_a_flag_can_set_one_item_of_a_mapping():
    settings = resolve({"data": {"label_map": {"CNV": "AMD"}}}, {"data.label_map.DRUSEN": "AMD"})
    assert settings.data.label_map == {"CNV": "AMD", "DRUSEN": "AMD"}


@pytest.mark.parametrize("preset", PRESETS)
def test_the_written_settings_resolve_to_the_same_study(preset):
    settings = resolve({"preset": preset}, methods=[*METHODS, "timm:resnet18.a1_in1k", "nets:build"])
    again = resolve(settings.document())
    assert [e.effective() for e in again.entries] == [e.effective() for e in settings.entries]
    assert again.document() == settings.document()


@pytest.mark.parametrize("first", ["hctnet", "glaucoma-cnn"])
def test_a_method_that_joins_a_written_study_gets_its_own_recipe_and_what_was_given_for_all(first):
    written = resolve({"preset": "paper"}, {"train.batch_size": 4}, first).document()
    added = ["inception-transfer", "vit", "timm:vit_small_patch14_dinov2.lvd142m"]
    expected = resolve({"preset": "paper"}, {"train.batch_size": 4}, added)
    assert resolve(written, methods=added).entries == expected.entries
    with pytest.raises(InputError, match="--preset has no effect"):
        resolve(written, {"preset": "small"})


def test_null_unsets_a_list():
    assert resolve({"noise": {"psnr": 20}}, {"noise.psnr": None}).noise.psnr == ()


def test_flags_may_silence_settings_of_a_sound_file():
    document = resolve({"preset": "small"}).document()
    assert only(document, methods="resnet50", epochs=3).train.epochs == 3


def test_the_hybrid_brings_its_extractor_along():
    extractor, hybrid = resolve({"methods": [{"method": "hybrid", "extractor": "hctnet"}]}).entries
    assert extractor.label == "hctnet"
    assert hybrid.upstream == extractor


def test_a_weights_tag_asks_for_fine_tuning():
    scratch, tuned = resolve(methods="timm:resnet18,timm:resnet18.a1_in1k").entries
    assert (scratch.is_pretrained, scratch.train.backbone_lr) == (False, 1)
    assert tuned.is_pretrained
    assert 0 < tuned.train.backbone_lr < 1


def test_epochs_shrink_as_the_data_grows():
    train = only({"train": {"base_epochs": 20}}).train
    assert [train.epochs_for(scans) for scans in (125, 1000, 64_000)] == [40, 20, 5]


def test_a_scale_follows_the_scans_unless_a_size_is_given():
    scaled = only({"preset": "paper"}, methods="glaucoma-cnn").fitted_to(100, (496, 768))
    assert (scaled.input.height, scaled.input.width) == (248, 384)
    assert (
        only({"preset": "paper"}, {"input.height": 64}, "glaucoma-cnn").fitted_to(9, (496, 768)).input.height
        == 64
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"flags": {"train.learning_rate": 1}}, "Unknown setting 'train.learning_rate'"),
        ({"flags": {"trian.lr": 1}}, "Did you mean train.lr"),
        ({"flags": {"model.lr": 1}}, "train.lr"),
        ({"document": {"folds": 3}}, "Did you mean split.folds"),
        ({"document": {"train": 3}}, "is a section"),
        ({"flags": {"train.lr": "fast"}}, "train.lr = 'fast'"),
        ({"flags": {"train.lr": "nan"}}, "finite"),
        ({"flags": {"preset": "smal"}}, "Did you mean small"),
        ({"methods": "hcnet"}, "Did you mean hctnet"),
        ({"methods": "vit,vit"}, "two entries have the label vit"),
        ({"methods": ","}, "No method"),
        ({"methods": "resnet50", "flags": {"model.depth": 4}}, "model.depth has no effect"),
        ({"methods": "handcrafted-mlp", "flags": {"train.lr": 1}}, "Did you mean mlp.lr"),
        ({"methods": "handcrafted-svm", "epochs": 2}, "--epochs has no effect"),
        ({"flags": {"train.step_epochs": 4}}, "train.schedule is one-cycle"),
        ({"document": {"train": {"step_epochs": 4}}, "epochs": 2}, "train.schedule is one-cycle"),
        ({"document": {"methods": [{"method": "vit", "model": {"growth": 4}}]}}, "vit does not read it"),
        ({"document": {"methods": [{"method": "vit", "split": {"folds": 4}}]}}, "for the whole study"),
        ({"document": {"methods": [{"method": "vit", "label": "../x"}]}}, "names files"),
        ({"document": {"methods": [{"method": "hybrid", "extractor": "hybrid"}]}}, "must be a network"),
        ({"flags": {"methods.vit.train.lr": 1}}, "names no entry"),
        ({"flags": {"preset": "paper", "model.patch_size": 5}}, "one of 1, 2, 4, 7, 8, 14, 28, 56"),
        ({"flags": {"model.heads": 7}}, "must divide"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(arguments, message):
    with pytest.raises(InputError, match=message):
        resolve(**arguments)
