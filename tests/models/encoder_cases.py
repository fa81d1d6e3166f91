"""The texts on which encoders are compared. Both sides import this, so it needs nothing."""

# Each with its pooling, and whether a unit norm follows. None is saved without a pipeline.
TINY = {
    "bert": ("mean", True),
    "distilbert": ("cls", False),
    "roberta": None,
    "xlm-roberta": ("max", True),
    "mpnet": ("mean", False),
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PUBLISHED = (
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "google-bert/bert-base-uncased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
)
TEXTS = [
    "How do I freeze my card?",
    "  Où est la GARE, s'il vous plaît ?\n",
    "",
    "東京の天気 🙂 and a\ttab",
    "The kettle sang, and then it sang again. " * 70,  # More than any of them reads.
]
