import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

import hierjax as hj
from hierjax.evaluation import ClassificationEvaluator
from hierjax.evaluation.detection.external import BoxOptions, compare_detectors
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.nodes import node_metrics
from hierjax.report import save_evaluation, write_report
from hierjax.report.sections.taxonomy import TaxonomyView
from tests.boxes import detection_results
from tests.evaluation.samples import CLASSES, TREE, boxes, evaluate, sample
from tests.report.conftest import ODD_NAMES

HOSTILE = "<img src=x onerror=alert(1)>"
LOG = [{"step": s, "train/loss": 1 / s, "eval/top1_error": None} for s in range(1, 30)]

# The report may run no script, so a second page looks at it through a frame.
PROBE = """<iframe src="report.html" style="width: %dpx" onload="
  const page = this.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const texts = selector => all(selector).map(node => node.innerText);
  const link = all('.depth:nth-of-type(3) a')[0], line = page.querySelector(link.hash);
  const branch = page.querySelector('.outline summary'), shown = [line.checkVisibility()];
  branch.click(); shown.push(line.checkVisibility());
  all('details').forEach(fold => fold.open = true); shown.push(line.checkVisibility());
  document.querySelector('pre').textContent = JSON.stringify({
    title: texts('h1')[0], figures: texts('h3'), cells: texts('td'), scripts: page.scripts.length,
    first: texts('section p')[0], nodes: texts('.outline b'), shown,
    linked: [link.title, line.innerText], tips: all('.depth a').map(cell => cell.title),
    widths: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth});
"></iframe><pre></pre>"""


def texts_in_plots(page):
    """The strings that each plot draws, by its title."""
    plots = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    return {
        html.unescape(title): [
            node.text
            for node in ElementTree.fromstring(base64.b64decode(svg)).findall(".//{*}text")
        ]
        for svg, title in plots
    }


def files_in(page):
    links = re.findall(r'href="data:application/[^,]+,([^"]+)" download="([^"]+)"', page)
    assert links
    return {name: base64.b64decode(content) for content, name in links}


@pytest.fixture(scope="module")
def report(tmp_path_factory, classifiers, hcoc):
    """One page with every kind of result."""
    path = tmp_path_factory.mktemp("page") / "report.html"
    deep = hj.Hierarchy.from_paths(
        [["pet", "mammal", "cat"], ["pet", "mammal", "dog"], ["car", "van"], ["pet", "cod"]],
        classes="file",
    )
    truth, found = boxes(names=("cat", "dog", "van"))
    truth["categories"].append({"id": 4, "name": "cod"})
    named = {
        "flat": classifiers["flat"],
        HOSTILE: hcoc,
        "rough": detection_results(truth, found, deep),
    }
    several, (logits, labels) = MultilabelEvaluator(TREE), sample()
    several.add(np.arange(60), {"probs": expit(logits - 1), "labels": np.eye(6)[labels]})
    named["several"] = several.result()
    write_report(path, named, logs={"flat": LOG, HOSTILE: []})
    return path


def test_the_page_shows_everything_and_loads_nothing(report):
    page = report.read_text("utf-8")
    assert set(texts_in_plots(page)) >= {
        "Accuracy at each level",
        "Mistakes by severity",
        "Confusion at level 0",
        "Operating curve",
        f"The top of the tree: {HOSTILE}",
        "AP at each level",
        "Classification errors",
        "Localisation errors",
        "Precision against recall",
        "Training loss",
    }
    assert "data:image/jpeg" in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )


def test_mistakes_of_one_severity_get_no_plot(tmp_path):
    labels = np.arange(60) % 6
    sibling = np.argsort(np.asarray(TREE.distance(0, np.arange(6))))[1]
    results = evaluate(5.0 * np.eye(6)[np.where(labels == 0, sibling, labels)], labels)
    write_report(tmp_path / "report.html", {"siblings": results})
    titles = texts_in_plots((tmp_path / "report.html").read_text("utf-8"))
    assert "Accuracy at each level" in titles
    assert "Mistakes by severity" not in titles


def test_names_stay_text_in_plots_and_latex(report):
    page = report.read_text("utf-8")
    plots = texts_in_plots(page)
    assert set(plots["Confusion at level 0"]) >= set(ODD_NAMES)
    assert HOSTILE in plots["Operating curve"]
    assert r"{[}red] & \$a\_b\$ & 1 & 2 \\" in html.unescape(page)


@pytest.mark.parametrize("width", [1200, 400])
def test_in_a_browser(report, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("needs chromium")
    probe = report.with_name("probe.html")
    probe.write_text(PROBE % width)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    dom = subprocess.run(
        [browser, *flags, probe.as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    ).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.+)</pre>", dom).group(1)))
    assert seen["title"] == "4 results compared"
    assert seen["first"].startswith("It gets ")
    for names in (seen["cells"], seen["nodes"], [tip.rpartition(":")[0] for tip in seen["tips"]]):
        assert set(names) >= set(ODD_NAMES)
    assert seen["shown"] == [True, False, True]
    assert seen["linked"][1].startswith(seen["linked"][0].partition(":")[0])
    assert f"{HOSTILE} minus flat" in seen["figures"]
    assert len(seen["widths"]) > 20
    assert min(seen["widths"]) > 0
    assert seen["scripts"] == seen["overflow"] == 0


@pytest.mark.slow
def test_ten_thousand_classes_stay_small_and_legible(tmp_path):
    sizes = {"order": 2500, "family": 50, "genus": 2, "Animalia_Arthropoda_Insecta_species": 1}
    paths = [[f"{rank} {i // size}" for rank, size in sizes.items()] for i in range(10_000)]
    hierarchy = hj.Hierarchy.from_paths(paths, classes="file")
    evaluator, random = ClassificationEvaluator(hierarchy), np.random.default_rng(0)
    labels = random.integers(0, 10_000, 50_000)
    guesses = (labels + random.integers(0, 40, len(labels))) % 10_000
    evaluator.add(np.arange(len(labels)), {"predicted": guesses, "labels": labels})
    write_report(tmp_path / "report.html", {"large": evaluator.result()})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(page.encode()) < 5_000_000
    assert set(re.findall("<b[^>]*>([^<]*)</b>", page)) >= set(hierarchy.names)
    families = {text for text in texts_in_plots(page)["Confusion at level 2"] if "family" in text}
    assert len(families) == 36
    with zipfile.ZipFile(io.BytesIO(files_in(page)["classes.csv.zip"])) as archive:
        assert archive.read("classes.csv").count(b"\n") == 10_001


def test_every_class_and_example_has_a_row_in_the_page_and_in_a_file(tmp_path, classifiers):
    results, (logits, labels) = classifiers["flat"], sample(300)
    save_evaluation(tmp_path, {"flat": results})
    for name, content in files_in((tmp_path / "report.html").read_text("utf-8")).items():
        assert (tmp_path / "evaluation" / name).read_bytes() == content
    examples, classes = (
        pd.read_csv(tmp_path / f"evaluation/{x}.csv") for x in ("examples", "classes")
    )
    assert examples["label"].tolist() == [CLASSES[k] for k in labels]
    assert examples["answer"].tolist() == [CLASSES[k] for k in logits.argmax(axis=1)]
    for kind, share in examples["guaranteed_outcome"].value_counts(normalize=True).items():
        assert results.metrics[f"guarantee/{kind}"] == pytest.approx(share)
    recall = (examples["outcome"] == "exact").groupby(examples["label"]).mean()
    assert classes["recall"].tolist() == pytest.approx(recall[CLASSES].tolist(), abs=1e-6)
    pairs = examples[examples["outcome"] == "wrong"].value_counts(["label", "answer"])
    for row in classes.itertuples():
        assert pairs[row[1], row.mostly_taken_for] == row.times == pairs[row[1]].max()


def test_cells_are_as_wide_as_their_examples_and_lie_under_their_parents(classifiers):
    results, labels = classifiers["flat"], sample(300)[1]
    view = TaxonomyView(results, node_metrics(results), 0.1, "")
    cells = {cell.label: cell for _, _, row in view.picture().rows for cell in row}
    assert cells.keys() == set(TREE.names) - {"root"}
    for name, cell in cells.items():
        rows = np.isin(labels, TREE.classes_under(TREE.index(name)))
        assert cell.width == pytest.approx(100 * rows.mean())
        assert cell.shade == int(10 * results.arrays["top1_error"][rows].mean())
        if parent := cells.get(TREE.names[TREE.parents(TREE.index(name))[0]]):
            assert parent.left - 1e-9 <= cell.left < parent.left + parent.width


def test_a_detectors_worst_mistakes_are_pictures(tmp_path):
    truth, found = boxes()
    for image in truth["images"]:
        image["file_name"] = "grey.png"
    Image.new("RGB", (200, 200), "grey").save(tmp_path / "grey.png")
    (results,) = compare_detectors(truth, [found], None, BoxOptions(images=tmp_path))
    assert len(results.arrays["thumbnails"]) == len(results.arrays["boxes/worst"]) > 3
    assert (results.arrays["thumbnails"][0] == (255, 59, 48)).all(axis=-1).sum() > 100
    with pytest.raises(hj.InputError, match="holds none of the images"):
        compare_detectors(truth, [found], None, BoxOptions(images=tmp_path / "elsewhere"))


def test_what_says_nothing_is_left_out(tmp_path, odd):
    def page_of(results, log):
        write_report(tmp_path / "report.html", {"run": results}, logs={"run": log})
        return (tmp_path / "report.html").read_text("utf-8")

    page = page_of(odd, LOG[:2])  # It has two levels, and every class has the same numbers.
    assert set(texts_in_plots(page)) == {"Confusion at level 0", "Operating curve"}
    assert "Every class, %" not in page
    labels = np.arange(60) % 6
    page = page_of(evaluate(9 * np.eye(6)[labels], labels), [x | {"train/loss": 1} for x in LOG])
    assert not texts_in_plots(page)
    assert not re.search("<h3>[^<]*(istakes|confusions|each branch|Hierarchical)", page)


def test_results_with_little_in_them_still_make_a_page(tmp_path, classifiers):
    def answered(predicted, labels, hierarchy=TREE):
        evaluator = ClassificationEvaluator(hierarchy)
        evaluator.add(range(len(labels)), {"predicted": predicted, "labels": labels})
        return evaluator.result()

    named = {
        "scores": classifiers["flat"],
        "no mistake": answered([0], [0]),
        "only the root": answered([0], [TREE.root]),
        "one level": answered([0, 0], [0, 1], hj.Hierarchy.flat(["yes", "no"])),
        "no detection": detection_results(boxes()[0], []),
    }
    write_report(tmp_path / "report.html", named)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert set(texts_in_plots(page)["Operating curve"]) >= {"scores", "no mistake", "one level"}
    assert "The examples differ" in page
    assert ">nan<" not in page
