import pytest
import torch

from ffcv_pipeline import imagenet_loader, transforms
from ffcv_pipeline.training.step.learner import Learner
from tests.training.helpers import assert_identical, cli

EVERYTHING = {
    "crop_padding": 2,
    "vertical_flip": 0.3,
    "policy": "randaugment",
    "num_ops": 1,
    "magnitude": 5,
    "color_jitter": 0.1,
    "hue": 0.02,
    "color_jitter_p": 0.7,
    "grayscale": 0.1,
    "blur": 0.4,
    "solarize": 0.2,
    "random_erasing": 0.6,
    "mixup_alpha": 0.2,
    "cutmix_alpha": 1,
}
BY_HAND = [
    transforms.RandomTranslate(2),
    transforms.RandomVerticalFlip(0.3),
    transforms.RandAugment(1, 5),
    transforms.ColorJitter(0.1, 0.1, 0.1, 0.02, p=0.7),
    transforms.RandomGrayscale(0.1),
    transforms.GaussianBlur(13, p=0.4),
    transforms.RandomSolarize(128, 0.2),
    transforms.RandomErasing(0.6, value=(124, 116, 104)),
]


def as_settings(keys):
    return {f"augmentation__{key}": value for key, value in keys.items()}


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        (EVERYTHING, {"transforms": BY_HAND, "mixup_alpha": 0.2, "cutmix_alpha": 1}),
        ({"policy": "trivialaugment"}, {"transforms": [transforms.TrivialAugmentWide()]}),
        (
            {"policy": "timm", "timm_policy": "rand-m6-n3-inc1"},
            {"transforms": [transforms.TimmRandAugment("rand-m6-n3-inc1", "random", (124, 116, 104))]},
        ),
        ({"policy": "none"}, {}),
    ],
)
def test_the_model_gets_what_the_keys_describe(trainer, monkeypatch, keys, arguments):
    seen, step = [], Learner.step

    def watched(self, batches, *rest):
        seen.extend(batches)
        return step(self, seen[-1:], *rest)

    monkeypatch.setattr(Learner, "step", watched)
    trainer.run(training__epochs=1, lr__lr_peak_epoch=0, **as_settings(keys))
    expected = list(imagenet_loader(trainer.train_file, True, 12, 32, "cpu", seed=0, **arguments))
    torch.testing.assert_close(seen, expected, rtol=0, atol=0)


def test_a_wrong_timm_policy_is_refused_before_any_work():
    result = cli("train", "--dry-run", "--config-file", "rn50_a3", "--augmentation.timm_policy=rand-q9")
    assert result.status and "augmentation.timm_policy" in result.err and "RandAugment strings" in result.err


def test_soft_labels_train_and_resume_exactly(trainer):
    settings = {"augmentation__mixup_alpha": 0.2, "augmentation__cutmix_alpha": 1, "training__epochs": 8}
    trainer.run(**settings, logging__run_name="unbroken")
    assert trainer.log("unbroken")[-1]["top_1"] > 3 / 6
    trainer.interrupt(6, **settings)
    trainer.run(**settings)
    assert_identical(trainer.weights(), trainer.weights("unbroken"))
