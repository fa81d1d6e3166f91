"""Every Python example in the manual runs, every command parses, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import hierjax
from hierjax.cli.main import parse
from hierjax.config.parsing import load_config
from tests.config.overrides import apply_overrides

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"python train.py": ["train"], "python eval.py": ["eval"], "hierjax": []}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)


def documented_commands():
    for page in PAGES:
        for _, text in blocks(page):
            for line in text.replace("\\\n", " ").splitlines():
                for start, words in COMMANDS.items():
                    if line.startswith(start + " "):
                        yield words + shlex.split(line.removeprefix(start), comments=True)


@pytest.mark.parametrize(
    "words", list(documented_commands()), ids=lambda words: " ".join(words[:3])
)
def test_commands_name_real_flags_configs_and_settings(words, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (mine := tmp_path / "my_config.py").write_text(blocks(ROOT / "docs/extending.md")[0][1])
    args = parse([str(mine) if word == mine.name else word for word in words])
    if words[0] == "train":
        apply_overrides(load_config(args.config), args.overrides)


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_lists_every_export():
    text = (ROOT / "docs" / "api.md").read_text()
    names = [*hierjax.__all__, *hierjax.detection.__all__]
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", text)]
