"""MiniLM's embeddings beside those of sentence-transformers on PyTorch, in texts a second.

python -m benchmarks.text_speed PYTHON TABLE

PYTHON is an interpreter that has sentence-transformers. TABLE has the texts in its first column,
as CLINC150's test.csv does. The long texts are 20 of those joined. Both sides tokenize.
"""

import argparse
import json
import subprocess
from functools import partial

from benchmarks.harness import describe_machine, side_by_side
from hierjax.data.text_features import TextExtractor
from hierjax.io.tabular.grid import Grid

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES = (8, 32, 128)  # PyTorch gets whichever suits it best.

# Each line of its input holds a batch size and the texts.
PYTORCH = f"""
import json, sys, sentence_transformers
model = sentence_transformers.SentenceTransformer("{MODEL}", device="cpu")
print("sentence-transformers", sentence_transformers.__version__, flush=True)
for line in sys.stdin:
    batch_size, texts = json.loads(line)
    model.encode(texts, batch_size=batch_size)
    print(flush=True)
"""


def main(python: str, table: str, rounds: int) -> None:
    extractor, texts = TextExtractor(MODEL), Grid.open(table).table(0).column(0)
    cases = {"Short": texts[::3], "Long": [" ".join(texts[k::225]) for k in range(100)]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", PYTORCH], **pipes) as pytorch:
        print(f"{describe_machine()}, {pytorch.stdout.readline()}")

        def theirs(batch_size: int, some: list[str]) -> None:
            print(json.dumps([batch_size, some]), file=pytorch.stdin, flush=True)
            if not pytorch.stdout.readline():
                raise SystemExit("PyTorch has stopped.")

        print("| Texts | Mean tokens | Theirs, a second | Ours | Speed / theirs |")
        print("|---|--:|--:|--:|--:|")
        for name, some in cases.items():
            calls = {str(size): partial(theirs, size, some) for size in BATCH_SIZES}
            seconds = side_by_side(calls | {"ours": partial(extractor, some)}, rounds=rounds)
            ours, best = seconds.pop("ours"), min(seconds.values())
            tokens = sum(map(len, extractor.tokenizer(some))) / len(some)
            speeds = f"{len(some) / best:.0f} | {len(some) / ours:.0f} | {best / ours:.2f}"
            print(f"| {name} | {tokens:.0f} | {speeds} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("table")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    main(arguments.python, arguments.table, arguments.rounds)
