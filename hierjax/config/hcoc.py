"""The settings of an HCOC run."""

from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.common import BACKBONES, RunConfig
from hierjax.config.fields import setting
from hierjax.errors import InputError

_OF_TABLES = (
    *("drop", "eval_split", "categories", "text", "keep", "missing"),
    *("header", "decimal", "date_order"),
)
_OF_LABELS = ("label", "classes", "first_number")  # Lists of images have these too.


@dataclass(slots=True)
class ImageFeaturesConfig:
    """A frozen backbone that turns images into rows. Without one, the data is a table."""

    # Empty for a table.
    backbone: str = setting("", choices=("", *(name for name in BACKBONES if name != "small_cnn")))
    # "imagenet", a Hugging Face repository or a timm .safetensors file.
    weights: str = setting("imagenet", path=True)
    image_size: int = setting(224, minimum=1)  # In pixels.
    crop: float = setting(0.875, minimum=0.1, maximum=1)  # Of the short side, in the centre.
    train_split: str = setting("train", path=True)  # A name within `path`, or a path of its own.
    eval_split: str = setting("", path=True)  # Empty takes a validation split, or holds one out.


@dataclass(slots=True)
class HCOCDataConfig:
    """A table, a folder with train.csv and test.csv, or images. Empty is scikit-learn's digits."""

    path: str = setting("", path=True)  # The table, or the folder.
    label: str = ""  # The label's column, or a column per level, as in a,b,c. Empty finds it.
    drop: tuple[str, ...] = ()  # Columns that are no features, such as ids.
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # Where there is no test file.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    images: ImageFeaturesConfig = field(default_factory=ImageFeaturesConfig)
    # "val", "test" or a table to score. Empty takes a folder's test table, or else its val table.
    eval_split: str = setting("", path=True, kw_only=True)
    categories: tuple[str, ...] = setting((), kw_only=True)  # Columns of codes, such as postcodes.
    text: tuple[str, ...] = setting((), kw_only=True)  # Columns of words, however short.
    # Rows of one group stay on one side: a column or, for images, a regular expression on the path.
    group: str = setting("", kw_only=True)
    # Score a given table as it is, with any copies of training rows, as benchmarks do.
    keep_copies: bool = setting(False, kw_only=True)
    # Columns that are features, although they look like ids or determine the label.
    keep: tuple[str, ...] = setting((), kw_only=True)
    missing: tuple[str, ...] = setting((), kw_only=True)  # Further words for no value, such as ND.
    # The row of the header, counted from 0, or "none". Empty if it is to be recognised.
    header: int | str = setting("", kw_only=True, or_else=(int, str))
    # The class list that numbers count through, or "none". Empty is labels.txt or classes.txt.
    classes: str = setting("", path=True, kw_only=True)
    first_number: str = setting("", choices=("", "0", "1"), kw_only=True)  # Of that list's classes.
    # The decimal mark, and the order of day, month and year, where a column leaves them open.
    decimal: str = setting("", choices=("", "point", "comma"), kw_only=True)
    date_order: str = setting("", choices=("", "dmy", "mdy", "ymd"), kw_only=True)
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0, kw_only=True)

    def validate(self) -> None:
        if self.images.backbone and not (self.path and self.images.weights):
            raise InputError("Image features need config.data.path and config.data.images.weights.")
        for name in _OF_TABLES if self.images.backbone else (*_OF_LABELS, *_OF_TABLES):
            if getattr(self, name) not in ("", (), []) and (self.images.backbone or not self.path):
                raise InputError(f"config.data.{name} is set, so config.data.path must be a table.")


@dataclass(slots=True)
class HCOCModelConfig:
    """The parameters of `HCOCClassifier`. -1 stands for its None: chosen to suit the data."""

    max_clusters: int = setting(-1, minimum=-1)  # The most clusters per node.
    overlap: float = setting(2.0, minimum=1)  # The mean number of clusters that a class is in.
    max_depth: int | str = setting("auto", or_else=(int, str))  # Levels; "auto" keeps what helps.
    clustering: str = setting("sahn", choices=("sahn", "bayesian", "gng"))  # How clusters form.
    hidden_layer_sizes: tuple[int, ...] = setting((128, 128), minimum=1)  # Of each node.
    steps: int = setting(-1, minimum=-1)  # Per node.
    batch_size: int = setting(128, minimum=1)  # Rows per node and step.
    learning_rate: float = setting(-1.0, minimum=-1)  # AdamW's peak rate.
    weight_decay: float = setting(-1.0, minimum=-1)  # Times the rate and the steps.
    noise: float = setting(-1.0, minimum=-1)  # Gaussian, on the scaled features.
    mistake_focus: float = setting(0.0, minimum=0)  # The extra weight of a parent's mistakes.
    extra_rounds: int = setting(2, minimum=0)  # For a node that is not yet at least weak.
    competence: str = setting("sum", choices=("sum", "max"))  # What a cluster's weight is.
    combination: str = setting("geometric", choices=("geometric", "sum"))  # Where they overlap.
    evaluation: str = setting(  # Which clusters are asked.
        "all_subtrees", choices=("all_subtrees", "restricted", "alpha_restricted", "single_path")
    )
    class_weight: str = setting("", choices=("", "balanced"))  # Whether classes weigh alike.


@dataclass(slots=True)
class HCOCConfig(RunConfig):
    """An HCOC experiment. With `hierarchy.source`, the nodes follow that taxonomy."""

    task: ClassVar[str] = "hcoc"

    data: HCOCDataConfig = field(default_factory=HCOCDataConfig)
    model: HCOCModelConfig = field(default_factory=HCOCModelConfig)
