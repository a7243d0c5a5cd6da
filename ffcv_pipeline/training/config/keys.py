"""Every setting of a run, documented where it is declared. docs/config.md is generated from this file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, field_validator, model_validator
from pydantic.fields import FieldInfo

from ..._utils.credentials import without_credentials
from ...errors import ConfigError

TIMM = "timm:"
GIVEN = " given to train()"  # After a class's name, it stands in `model.arch` for a model that came as an object.
Positive = Annotated[float, Field(gt=0)]
Dataset = str | Annotated[list[str], Field(min_length=1)]


def is_own_code(arch: str) -> bool:
    """Whether this names a factory or a model object, and not a model of torchvision's or timm's."""
    return arch.endswith(GIVEN) or (":" in arch and not arch.startswith(TIMM))


def is_torchvision(arch: str) -> bool:
    return not (arch.startswith(TIMM) or is_own_code(arch))


def key(default: Any, description: str, *, mutable: bool = False, **limits: Any) -> Any:
    """Declare a key. A `mutable` one says only how or where the work is done, so it may change on resume."""
    return Field(default, description=description, json_schema_extra={"mutable": mutable}, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


class ModelSection(Section):
    arch: str = key(
        "resnet18", "A classification model of torchvision's, `timm:NAME`, or your own `package.module:factory`."
    )
    arguments: dict[str, JsonValue] = key(
        {}, "Keyword arguments for `arch`. On the command line: `--model.arguments.NAME=VALUE`."
    )
    pretrained: bool = key(False, "Start from timm's or torchvision's weights for `arch`, with their preprocessing.")
    weights: str | None = key(
        None, "Start from a file (ours, torchvision's, FFCV's or safetensors) or from `hf-hub:OWNER/NAME`."
    )
    num_classes: PositiveInt | None = key(None, "Outputs of the head. Unset, it is the dataset's number of classes.")
    head: str | None = key(None, "The name of the module that gives the logits. Unset, it is found.")

    @model_validator(mode="after")
    def _one_source_of_weights(self) -> Self:
        if self.pretrained and self.weights:
            raise ValueError(
                f"model.pretrained=1 and model.weights={self.weights} both name starting weights. "
                "Pass --model.pretrained=0 or --model.weights=none."
            )
        if self.pretrained and is_own_code(self.arch):
            raise ValueError(
                f"model.pretrained=1 is for torchvision's and timm's models, not for {self.arch}. "
                "Load the weights in your own code, or pass --model.weights=FILE."
            )
        keys = {"num_classes": "num_classes"}
        if not is_own_code(self.arch):
            keys |= {"pretrained": "pretrained", "weights": "weights", "checkpoint_path": "weights"}
        for name in keys.keys() & self.arguments.keys():
            raise ValueError(f"model.arguments cannot hold {name}. Use the key model.{keys[name]}.")
        return self


class ResolutionSection(Section):
    min_res: int = key(160, "Side of the training crops, in pixels, up to and including epoch `start_ramp`.", gt=0)
    max_res: int = key(160, "Their side from epoch `end_ramp` on. In between it rises in multiples of 32.", gt=0)
    start_ramp: int = key(0, "The last epoch at `min_res`, counting from 0.", ge=0)
    end_ramp: int = key(0, "The first epoch at `max_res`.", ge=0)

    @model_validator(mode="after")
    def _rises(self) -> Self:
        for low, high in (("min_res", "max_res"), ("start_ramp", "end_ramp")):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(
                    f"resolution.{low}={getattr(self, low)} is above resolution.{high}={getattr(self, high)}. "
                    "Lower the first or raise the second."
                )
        return self


class DataSection(Section):
    train_dataset: Dataset | None = key(
        None,
        "A file or a folder of images, or a list, glob or URL. On resume it may move, but not change.",
        mutable=True,
    )
    val_dataset: Dataset | None = key(None, "Likewise for validation.", mutable=True)
    val_fraction: Annotated[float, Field(gt=0, lt=1)] | None = key(
        None, "In place of `val_dataset`: hold out this share of each class of `train_dataset`."
    )
    val_split: str | None = key(None, "The split of `val_dataset`, if it has several. Unset, `val`.", mutable=True)
    format: str | None = key(None, "For images in place: `write`'s `--format`.", mutable=True)
    classes: str | None = key(None, "Likewise `--classes`, a file that lists the classes to use.", mutable=True)
    images: str | None = key(None, "Likewise `--images`, the folder of a table's images.", mutable=True)
    image_column: str | None = key(None, "Likewise `--image-column`.", mutable=True)
    label_column: str | None = key(None, "Likewise `--label-column`.", mutable=True)
    encoding: str | None = key(None, "Likewise `--encoding`.", mutable=True)
    upright: bool | None = key(None, "Likewise `--upright` or `--no-upright`.")
    background: str = key("white", "Likewise `--background`, for transparent images.")
    pixel_range: str | None = key(None, "Likewise `--pixel-range`, for images of more than 8 bits.")
    split_column: str | None = key(None, "Likewise `--split-column`.", mutable=True)
    skip_bad: bool = key(False, "Train on another image in place of one that cannot be read.", mutable=True)
    num_workers: int = key(
        -1, "Loader threads a rank. -1 shares the cores among the node's ranks.", mutable=True, ge=-1
    )
    in_memory: bool = key(
        True, "The loader's `os_cache`. Use 0 for a dataset larger than memory, and see `order`.", mutable=True
    )
    order: Literal["auto", "random", "quasi_random"] = key(
        "auto", "The order of the training samples. `auto` is random with `in_memory`, else quasi-random."
    )
    interpolation: Literal["area", "bilinear", "bicubic"] = key(
        "area", "The resizing filter. Pretrained weights do best with the one that they were trained with."
    )
    mean: tuple[float, float, float] | None = key(
        None, "Taken from red, green and blue, on the scale of 0 to 255. Unset, it is ImageNet's."
    )
    std: tuple[Positive, Positive, Positive] | None = key(None, "What they are then divided by. Likewise.")
    decode_on: Literal["cpu", "gpu", "auto"] = key("cpu", "Where both loaders decode JPEGs.", mutable=True)
    verify: bool | None = key(
        None, "1 checks a sample's checksum at every read, and 0 never. Unset, at its first.", mutable=True
    )
    allow_overlap: bool = key(False, "Start a run even if most validation images are training images.", mutable=True)
    cache_dir: str | None = key(None, "A local folder that keeps what is fetched from a URL.", mutable=True)
    cache_dir_bytes: PositiveInt | None = key(None, "The most that it holds. Unset, the loader decides.", mutable=True)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_each_channel(cls, values: Any) -> Any:
        if isinstance(values, list | tuple) and len(values) not in (1, 3):
            raise ValueError("one number, or three")
        return values * 3 if isinstance(values, list | tuple) and len(values) == 1 else values

    @field_validator("mean", "std")
    @classmethod
    def _in_pixel_values(cls, values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if values and 0 < max(values) < 1:
            raise ValueError(f"on the scale of 0 to 255, which is {','.join(f'{255 * value:g}' for value in values)}")
        return values

    @field_validator("num_workers")
    @classmethod
    def _some_workers(cls, count: int) -> int:
        return count or -1  # FFCV takes any count below 1 to mean all the cores.

    @model_validator(mode="after")
    def _settle_order(self) -> Self:
        if self.order == "auto":
            object.__setattr__(self, "order", "random" if self.in_memory else "quasi_random")
        return self


class AugmentationSection(Section):
    repeats: int = key(1, "Repeated augmentation: each sample stands this many times in a row in the order.", ge=1)
    crop_scale: tuple[float, float] = key((0.08, 1.0), "The least and the most of an image's area that a crop takes.")
    horizontal_flip: bool = key(True, "Mirror half of the images. With 0, `validation.lr_tta` is 0 by default.")
    crop_padding: int = key(0, "Pad by this many black pixels, then crop back to the resolution at random.", ge=0)
    vertical_flip: float = key(0, "The chance of `RandomVerticalFlip`.", ge=0, le=1)
    policy: Literal["none", "randaugment", "trivialaugment", "timm"] = key(
        "none", "`RandAugment`, `TrivialAugmentWide` or `TimmRandAugment`."
    )
    policy_interpolation: Literal["nearest", "bilinear"] = key(
        "nearest", "`randaugment` and `trivialaugment`: the filter of their shears and rotations."
    )
    num_ops: int = key(2, "`randaugment`: operations for each image.", ge=0)
    magnitude: int = key(9, "`randaugment`: their strength.", ge=0, le=30)
    timm_policy: str = key(
        "rand-m9-mstd0.5-inc1",
        "`timm`: its RandAugment string. As in timm, it fills with the mean colour and warps with "
        "`data.interpolation`, or for `area` with bilinear or bicubic at random.",
    )
    color_jitter: float = key(0, "`ColorJitter`'s brightness, contrast and saturation.", ge=0)
    hue: float = key(0, "`ColorJitter`'s hue.", ge=0, le=0.5)
    color_jitter_p: float = key(1, "The chance of `ColorJitter`.", ge=0, le=1)
    grayscale: float = key(0, "The chance of `RandomGrayscale`.", ge=0, le=1)
    blur: float = key(0, "The chance of `GaussianBlur`, with a sigma from 0.1 to 2.", ge=0, le=1)
    solarize: float = key(0, "The chance of `RandomSolarize` at 128.", ge=0, le=1)
    random_erasing: float = key(0, "The chance of `RandomErasing`, which paints the mean colour.", ge=0, le=1)
    mixup_alpha: float = key(0, "Above 0, mixup with soft labels, within each micro-batch.", ge=0)
    cutmix_alpha: float = key(0, "Likewise CutMix. With both, each micro-batch gets one of the two.", ge=0)

    @field_validator("timm_policy")
    @classmethod
    def _known_sections(cls, text: str) -> str:
        from ...transforms import TimmRandAugment  # It imports torch, which listing the keys must not.

        try:
            TimmRandAugment(text)
        except ConfigError:
            raise ValueError("one of timm's RandAugment strings, such as rand-m9-mstd0.5-inc1") from None
        return text

    @field_validator("crop_scale", mode="before")
    @classmethod
    def _two_bounds(cls, bounds: Any) -> Any:
        if isinstance(bounds, list | tuple) and len(bounds) != 2:
            raise ValueError("two numbers, such as 0.08,1")
        return bounds

    @field_validator("crop_scale")
    @classmethod
    def _shares(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if not 0 < bounds[0] <= bounds[1] <= 1:
            raise ValueError("two shares above 0 and up to 1, the smaller first")
        return bounds


class LrSection(Section):
    lr: float = key(0.5, "The peak learning rate.", ge=0)
    min_lr: float = key(0, "A floor: `cyclic` and `cosine` end at it, and `step` and `plateau` stop at it.", ge=0)
    lr_schedule_type: Literal["cyclic", "step", "cosine", "plateau", "constant"] = key(
        "cyclic", "How the rate changes over the run."
    )
    lr_peak_epoch: float = key(2, "`cyclic`: the epoch at which the rate peaks.", ge=0)
    step_ratio: float = key(0.1, "`step` and `plateau`: what each drop multiplies the rate by.", gt=0, le=1)
    step_length: int = key(30, "`step`: epochs between drops.", gt=0)
    plateau_patience: int = key(2, "`plateau`: validations without a gain that are allowed before a drop.", ge=0)
    warmup_epochs: float = key(0, "All but `cyclic`: epochs over which the rate first rises to `lr`.", ge=0)
    warmup_start: float = key(1e-4, "The share of `lr` at which any warm-up starts.", ge=0, le=1)
    backbone_ratio: float = key(1, "Everything but the head learns at this multiple of the rate.", ge=0)
    new_head_ratio: float = key(1, "A head that replaces that of the starting weights learns at this multiple.", gt=0)

    @model_validator(mode="after")
    def _one_warm_up(self) -> Self:
        if self.warmup_epochs and self.lr_schedule_type == "cyclic":
            raise ValueError(
                "lr.warmup_epochs does not apply to the cyclic schedule, which warms up until lr.lr_peak_epoch. "
                "Set it to 0, or choose another lr.lr_schedule_type."
            )
        if self.min_lr > self.lr:
            raise ValueError(f"lr.min_lr={self.min_lr:g} is above lr.lr={self.lr:g}. Lower the first.")
        return self


class TrainingSection(Section):
    epochs: int = key(30, "Passes over the training set.", gt=0)
    batch_size: int = key(
        512,
        "The most images that a rank takes at once. It may change only if `global_batch_size` is set.",
        mutable=True,
        gt=0,
    )
    global_batch_size: PositiveInt | Literal["auto"] | None = key(
        None,
        "Images a step, on any number of ranks. Unset, it is `batch_size` x the ranks that the run began on. `auto` "
        "is an eighth of the training set, from 4 up to 64.",
    )
    optimizer: Literal["sgd", "adamw", "lamb"] = key("sgd", "The optimiser.")
    momentum: float = key(0.9, "SGD's momentum, or the first beta of AdamW and LAMB.", ge=0, lt=1)
    beta2: float = key(0.999, "Their second beta.", ge=0, lt=1)
    weight_decay: float = key(4e-5, "Applies to all parameters but those of normalisation layers.", ge=0)
    decay_biases: bool = key(
        True, "0 also exempts biases, other vectors and what the model's `no_weight_decay()` names, as timm does."
    )
    loss: Literal["cross_entropy", "bce"] = key(
        "cross_entropy", "The training loss. `bce` is binary cross-entropy, averaged over the classes."
    )
    bce_threshold: Annotated[float, Field(ge=0, lt=1)] | None = key(
        None, "`bce`: soft labels above this become 1, and the others 0."
    )
    label_smoothing: float = key(0.1, "Of the training loss.", ge=0, le=1)
    ema_decay: float = key(
        0,
        "Above 0, validate and save a moving average of the weights, which keeps this share at an update.",
        ge=0,
        lt=1,
    )
    ema_every: int = key(1, "Steps between updates of the average.", gt=0)
    ema_start_epoch: int = key(0, "Before this epoch, the average is a copy of the weights.", ge=0)
    clip_grad_norm: float = key(0, "Clip the norm of each step's whole gradient to this. 0 does not clip.", ge=0)
    use_blurpool: bool = key(False, "Blur before each strided convolution with at least 16 input channels.")
    freeze_bn: bool = key(False, "Keep batch norm's statistics as they are. Its scale and shift still learn.")
    precision: Literal["auto", "float32", "float16", "bfloat16"] = key(
        "auto", "Mixed precision; `float16` scales the loss. `auto` is `float16` on a GPU and `float32` on the CPU."
    )
    channels_last: bool = key(True, "Keep the model and the images in channels-last layout.", mutable=True)
    compile: bool = key(False, "Train through `torch.compile`.", mutable=True)
    fused: Literal["auto"] | bool = key(
        "auto",
        "Fused layers for torchvision's ResNets on a GPU. `auto` and 1 use them where they apply; 1 warns if not.",
        mutable=True,
    )
    cuda_graph: Literal["auto"] | bool = key(
        "auto",
        "Replay micro-batches as CUDA graphs. `auto` does for unmodified ResNets, 1 requires it, and 0 uses DDP.",
        mutable=True,
    )
    patience: int = key(0, "Stop after this many validations in a row without a gain in top-1. 0 never stops.", ge=0)
    checkpoint_every: int = key(0, "Steps between checkpoints, besides one an epoch. 0 adds none.", mutable=True, ge=0)
    seed: int = key(0, "Decides the initial weights, the order, the augmentation and dropout.", ge=0, lt=2**32)
    distributed: bool = key(False, "Start `dist.world_size` ranks. Not needed under `torchrun`.", mutable=True)
    eval_only: bool = key(False, "Validate the starting weights, and do not train.")


class ValidationSection(Section):
    batch_size: int = key(512, "Images that a rank validates at once.", mutable=True, gt=0)
    resolution: int = key(224, "Side in pixels, to which the centre crop is resized.", gt=0)
    crop_ratio: float = key(224 / 256, "That crop's side over the image's shorter side.", gt=0, le=1)
    every: int = key(1, "Epochs between validations. The last epoch is always validated.", gt=0)
    lr_tta: bool = key(True, "Flip averaging: add the logits of the mirrored image.")


class LoggingSection(Section):
    folder: str = key("runs", "Where run folders are made.", mutable=True)
    run_name: str | None = key(
        None, "The run's folder in there. A run that exists is continued. Unset, a new name is made.", mutable=True
    )
    log_level: int = key(
        1, "0 validates only at the end, unless `patience` or `plateau` needs more.", mutable=True, ge=0
    )


class DistSection(Section):
    world_size: Annotated[int, Field(gt=0)] | Literal["auto"] = key(
        1, "Ranks to start on this machine. `auto` is one for each GPU, or one without any.", mutable=True
    )
    address: str = key("localhost", "The address of this machine for the ranks' rendezvous.", mutable=True)
    port: int = key(12355, "Their port. If it is 0 or taken, a free one is used.", mutable=True, ge=0, le=65535)


class Config(Section):
    model: ModelSection = ModelSection()
    resolution: ResolutionSection = ResolutionSection()
    data: DataSection = DataSection()
    augmentation: AugmentationSection = AugmentationSection()
    lr: LrSection = LrSection()
    training: TrainingSection = TrainingSection()
    validation: ValidationSection = ValidationSection()
    logging: LoggingSection = LoggingSection()
    dist: DistSection = DistSection()

    @model_validator(mode="after")
    def _has_weights_to_validate(self) -> Self:
        if self.training.eval_only and not (self.has_starting_weights or is_own_code(self.model.arch)):
            raise ValueError("training.eval_only=1 needs weights. Pass --model.weights=FILE or --model.pretrained=1.")
        return self

    @property
    def has_starting_weights(self) -> bool:
        return self.model.pretrained or self.model.weights is not None

    @property
    def validation_dataset(self) -> Dataset | None:
        """With `data.val_fraction`, only a part of it is validated."""
        return self.data.val_dataset or (self.data.train_dataset if self.data.val_fraction else None)

    def validates_after(self, epoch: int) -> bool:
        if not self.validation_dataset:
            return False
        is_wanted = self.logging.log_level > 0 or self.training.patience > 0 or self.lr.lr_schedule_type == "plateau"
        return epoch == self.training.epochs - 1 or (is_wanted and (epoch + 1) % self.validation.every == 0)

    def is_set(self, name: str) -> bool:
        """Whether the key was given a value, even its default."""
        section, _, name = name.partition(".")
        return name in getattr(self, section).model_fields_set

    def with_values(self, values: dict[str, Any]) -> Self:
        """A copy in which these keys are set."""
        sections = self.model_dump(exclude_unset=True)
        for name, value in values.items():
            section, _, name = name.partition(".")
            sections.setdefault(section, {})[name] = value
        return self.model_validate(sections)

    def sections(self) -> dict[str, dict[str, Any]]:
        """The values as plain JSON types, fit to be shown and stored: no URL among them has credentials."""
        return _without_credentials(self.model_dump(mode="json"))

    def flat(self) -> dict[str, Any]:
        """The same by `section.key`."""
        return {f"{section}.{name}": value for section, keys in self.sections().items() for name, value in keys.items()}


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_credentials(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_without_credentials(member) for member in value]
    return without_credentials(value) if isinstance(value, str) else value


KEYS: dict[str, FieldInfo] = {
    f"{section}.{name}": field
    for section, declared in Config.model_fields.items()
    for name, field in type(declared.default).model_fields.items()
}


def may_change_on_resume(name: str) -> bool:
    return KEYS[name].json_schema_extra == {"mutable": True}
