"""A classifier of texts on a pretrained encoder, and its built-in data and model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from jax.typing import DTypeLike

from hierjax.config.classification import ClassificationConfig
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.settings.data import TextDataSettings
from hierjax.settings.parts import part
from hierjax.settings.schema import setting

if TYPE_CHECKING:  # These are slow to import, and reading a config does not need them.
    from flax import nnx

    from hierjax.models.classifier import Classifier


@dataclass(slots=True, kw_only=True)
class TextDataConfig(TextDataSettings):
    """The built-in `data` part: a table of texts, of which some or all may have no label."""

    def __call__(self) -> None:
        raise InputError("The data of a text config cannot be wrapped. Save them as a table.")


@dataclass(slots=True, kw_only=True)
class TextModelConfig:
    """The built-in `model` part: a pretrained text encoder with a head."""

    # A Hugging Face repository or a folder, with a BERT-type model.
    weights: str = setting("sentence-transformers/all-MiniLM-L6-v2", path=True)
    frozen: bool = True  # Train the head alone, on embeddings that are computed once.
    hidden: tuple[int, ...] = setting((), minimum=1)  # The head's hidden widths.
    dropout: float = setting(0.0, minimum=0, maximum=0.99)  # Before each layer of the head.
    # Gaussian, on each coordinate of frozen embeddings, as a share of their length.
    noise: float = setting(0.1, minimum=0)

    def __call__(
        self,
        hierarchy: Hierarchy,
        rngs: "nnx.Rngs",
        *,
        num_outputs: int | None = None,
        scores: str = "softmax",
        dtype: DTypeLike = "float32",
        pretrained: bool = True,
        is_last: bool = True,
    ) -> "Classifier":
        """The NNX module. It takes token ids or, if `frozen`, the encoder's embeddings."""
        from hierjax.io.bert import read_encoder_spec
        from hierjax.models.classifier import Classifier
        from hierjax.models.text_encoder import create_text_encoder

        encoder = None
        if not self.frozen:
            encoder = create_text_encoder(
                self.weights, pretrained=pretrained, dtype=dtype, rngs=rngs
            )
        return Classifier(
            encoder,
            read_encoder_spec(self.weights).width,
            num_outputs or hierarchy.num_classes,
            dropout=self.dropout,
            hidden=self.hidden,
            scores=scores,
            is_last=is_last,
            rngs=rngs,
        )


@dataclass(slots=True, kw_only=True)
class TextConfig(ClassificationConfig):
    """An experiment on texts. `assemble` can put a network of your own around the model."""

    task: ClassVar[str] = "text"

    data: TextDataConfig = part(TextDataConfig)  # type: ignore[assignment]
    model: TextModelConfig = part(TextModelConfig)  # type: ignore[assignment]

    def validate(self) -> None:
        ClassificationConfig.validate(self)
        if not (isinstance(self.data, TextDataConfig) and isinstance(self.model, TextModelConfig)):
            raise InputError(
                "A text config keeps its own data and model. Put your layers in config.assemble."
            )
        if not (self.data.path or self.data.use_names):
            raise InputError("Name the table, or a folder of splits, with --config.data.path=PATH.")
        if not self.model.weights:
            raise InputError("config.model.weights must name a text encoder.")
