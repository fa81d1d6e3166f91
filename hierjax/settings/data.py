"""Where the taxonomy and the examples are, and how they are read and split."""

from dataclasses import dataclass, field

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.settings.models import BACKBONES, PixelSettings
from hierjax.settings.schema import setting

_TABLE_SETTINGS = (
    *("drop", "eval_split", "categories", "text", "keep", "missing"),
    *("header", "decimal", "date_order"),
)
_LABEL_SETTINGS = ("label", "classes", "first_number")  # Lists of images have these too.


@dataclass(slots=True, kw_only=True)
class HierarchyConfig:
    """The taxonomy: a file, a built-in name or a `Hierarchy`. An empty `cut` keeps its default."""

    # A file or a built-in name. A run that resumes compares the hierarchy itself, so it may move.
    source: str = setting("", path=True, on_resume="free", or_else=Hierarchy)
    # How a ragged tree is cut into levels.
    cut: str = setting("", choices=("", "depth", "height", "steps"), on_resume="free")
    format: str = setting("", on_resume="free")  # The file's format, if it is not to be recognised.
    columns: tuple[str, ...] = setting((), on_resume="free")  # For a table that needs them named.
    # The row of a table's header, counted from 0, or "none". Empty if it is to be recognised.
    header: int | str = setting("", on_resume="free")
    # What a label on an inner node is, when other labels in the data lie below it.
    inner_labels: str = setting("coarse", choices=("coarse", "class"), on_resume="free")
    # Classes to keep from training, which are then scored as unseen: a share of them, drawn by
    # `data.holdout_seed`, or the names of classes and groups, as in a,b.
    withhold: float | str = setting(0.0, minimum=0, below=1)


@dataclass(slots=True, kw_only=True)
class ImageDataSettings:
    """Where labelled images or embeddings are, and how images are cropped."""

    path: str = setting("", path=True, on_resume="adjustable")  # A folder, or one split.
    dataset: str = ""  # A TFDS name or "fashion_mnist_sample", read when `path` is empty.
    # A layout, such as "folders" or "list", for a split that is there twice.
    format: str = setting("", on_resume="adjustable")
    train_split: str = setting("train", path=True)  # A name within `path`, or a separate path.
    # Empty takes a validation split if there is one, and otherwise acts as "holdout".
    eval_split: str = setting("", path=True, on_resume="adjustable")
    # The column of a list that holds the class, or one for each level, as in "group,species".
    label: str = setting("", on_resume="adjustable")
    image_column: str = setting("", on_resume="adjustable")  # Of a list.
    # For labels that are numbers: the list that names them, "none" if they are the taxonomy's ids,
    # or "folders" if each image's folder does. Empty takes classes.txt or labels.txt.
    classes: str = setting("", path=True, on_resume="adjustable")
    # The number of that list's first class.
    first_number: str = setting("", choices=("", "0", "1"), on_resume="adjustable")
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # The share of each class held out.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    # Examples of one group stay on one side: a column, or a regular expression on the path.
    group: str = ""
    # Score a given split as it is, with any copies of training examples, as benchmarks do.
    keep_copies: bool = setting(False, on_resume="adjustable")
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0)
    image_size: int = setting(224, minimum=0)  # In pixels. 0 takes a transformer's stored size.
    stretch: bool = False  # To `image_size` square, before any crop.
    # The centre's share of the short side. 0 takes a transformer's stored crop or stretch.
    eval_crop: float = setting(0.875, minimum=0, maximum=1)
    min_crop_area: float = setting(0.08, minimum=0.001, maximum=1)  # 1 turns random crops off.
    flip: bool = True  # Mirror half of the training images.
    rand_augment: int = setting(0, minimum=0)  # RandAugment's operations per image.
    rand_magnitude: float = setting(9.0, minimum=0, maximum=30)  # Their strength.
    # If more than 1, a custom model trains on a tuple of so many random crops of each image.
    views: int = setting(1, minimum=1)

    def validate(self) -> None:
        if 0 < self.eval_crop < 0.1:
            raise InputError(
                f"config.data.eval_crop is {self.eval_crop}, but must be at least 0.1."
            )


@dataclass(slots=True, kw_only=True)
class TextDataSettings:
    """Where texts and their labels are, and what else tells what the classes mean."""

    # A table, or a folder with train.csv and val.csv. Empty starts from the classes' names alone.
    path: str = setting("", path=True, on_resume="adjustable")
    # "val", "test", "holdout" or a table. Empty takes a val or test table, or else a hold-out.
    eval_split: str = setting("", path=True, on_resume="adjustable")
    text: tuple[str, ...] = ()  # The columns of text, which are joined. Empty finds the one.
    label: str = ""  # The label's column, one per level as in a,b,c, or "none". Empty finds it.
    label_separator: str = ""  # Between several labels in a cell. Empty asks the taxonomy.
    # The row of the header, counted from 0, or "none". Empty if it is to be recognised.
    header: int | str = ""
    # The class list that numbers count through, or "none". Empty is labels.txt or classes.txt.
    classes: str = setting("", path=True)
    first_number: str = setting("", choices=("", "0", "1"))  # Of that list's classes.
    # Train on the classes' names and on unlabelled texts too. No class then needs examples.
    use_names: bool = True
    # A table or a JSON file that describes classes. Empty takes the taxonomy's descriptions.
    descriptions: str = setting("", path=True)
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # Of each class's labelled texts.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    group: str = ""  # A column. Texts of one group stay on one side.
    # Score a given table as it is, with any copies of training texts, as benchmarks do.
    keep_copies: bool = setting(False, on_resume="adjustable")


@dataclass(slots=True, kw_only=True)
class BoxDataConfig:
    """Where images and their boxes are, and how they are resized."""

    path: str = setting("", path=True, on_resume="adjustable")  # COCO, VOC, YOLO or prepared TFDS.
    dataset: str = ""  # A TFDS name, read when `path` is empty.
    # "coco", "voc" or "yolo", for a folder that holds several.
    format: str = setting("", on_resume="adjustable")
    train_split: str = "train"  # The split to train on.
    # Empty takes a validation split if there is one. Without one, or if "holdout", it is held out.
    eval_split: str = setting("", on_resume="adjustable")
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # The share of images held out.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    # Images of one group stay on one side: a field of COCO's images, or a regex on the path.
    group: str = ""
    # Score a given split as it is, with any copies of training images, as benchmarks do.
    keep_copies: bool = setting(False, on_resume="adjustable")
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0)
    # Each training image is resized to one of these.
    short_sides: tuple[int, ...] = setting((640, 672, 704, 736, 768, 800), minimum=8)
    eval_short_side: int = setting(800, minimum=8)  # In evaluation and prediction.
    max_long_side: int = setting(1333, minimum=8)  # An image shrinks to stay within this.
    flip: bool = True  # Whether half the training images are mirrored.
    # Padded shapes per orientation, each compiled once. 0 is one shape per image.
    shapes: int = setting(1, minimum=0)
    # What anchors on padding are. As "background", it is zeros up to a multiple of 32.
    padding: str = setting("ignored", choices=("ignored", "background"))
    # The most objects of an image to train on. The others are background. 0 takes all.
    max_objects: int = setting(0, minimum=0)
    # What anchors and regions in a crowd box are, in training.
    crowds: str = setting("ignored", choices=("ignored", "background"))
    keep_empty: bool = True  # Whether to train on images without objects.


@dataclass(slots=True)
class ImageFeaturesConfig(PixelSettings):
    """A frozen backbone that turns images into rows. Without one, the data is a table."""

    # Empty for a table.
    backbone: str = setting("", choices=("", *(name for name in BACKBONES if name != "small_cnn")))
    # "imagenet", a Hugging Face repository or a timm .safetensors file.
    weights: str = setting("imagenet", path=True)
    image_size: int = setting(224, minimum=1)  # In pixels.
    crop: float = setting(0.875, minimum=0.1, maximum=1)  # Of the short side, in the centre.
    train_split: str = setting("train", path=True)  # A name within `path`, or a separate path.
    eval_split: str = setting("", path=True)  # Empty takes a validation split, or holds one out.


@dataclass(slots=True, kw_only=True)
class HCOCDataConfig:
    """A table, a folder with train.csv and test.csv, or images. Empty is scikit-learn's digits."""

    path: str = setting("", path=True)  # The table, or the folder.
    # "val", "test" or a table to score. Empty takes a folder's test table, or else its val table.
    eval_split: str = setting("", path=True)
    # The row of the header, counted from 0, or "none". Empty if it is to be recognised.
    header: int | str = ""
    label: str = ""  # The label's column, or a column per level, as in a,b,c. Empty finds it.
    # The class list that numbers count through, or "none". Empty is labels.txt or classes.txt.
    classes: str = setting("", path=True)
    first_number: str = setting("", choices=("", "0", "1"))  # Of that list's classes.
    drop: tuple[str, ...] = ()  # Columns that are no features, such as ids.
    # Columns that are features, although they look like ids or determine the label.
    keep: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()  # Columns of codes, such as postcodes.
    text: tuple[str, ...] = ()  # Columns of words, however short.
    missing: tuple[str, ...] = ()  # Further words for no value, such as ND.
    # The decimal mark, and the order of day, month and year, where a column leaves them open.
    decimal: str = setting("", choices=("", "point", "comma"))
    date_order: str = setting("", choices=("", "dmy", "mdy", "ymd"))
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # Where there is no test file.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    # Rows of one group stay on one side: a column or, for images, a regular expression on the path.
    group: str = ""
    # Score a given table as it is, with any copies of training rows, as benchmarks do.
    keep_copies: bool = False
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0)
    images: ImageFeaturesConfig = field(default_factory=ImageFeaturesConfig)

    def validate(self) -> None:
        if self.images.backbone and not (self.path and self.images.weights):
            raise InputError("Image features need config.data.path and config.data.images.weights.")
        for name in (
            _TABLE_SETTINGS if self.images.backbone else (*_LABEL_SETTINGS, *_TABLE_SETTINGS)
        ):
            if getattr(self, name) not in ("", (), []) and (self.images.backbone or not self.path):
                raise InputError(f"config.data.{name} is set, so config.data.path must be a table.")


@dataclass(slots=True, kw_only=True)
class TableDataConfig(HCOCDataConfig):
    """A table in any format, a folder of splits, or a frozen backbone's image features."""

    label_separator: str = ""  # Between several labels in a cell. Empty asks the taxonomy.
    train_on_validation: bool = True  # Whether a val table is trained on, beside a test table.
