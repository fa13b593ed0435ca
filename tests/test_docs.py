import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from xml.etree import ElementTree

import pytest

from tests.manual import ROOT, follow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def follow_apart(text, name, folder):
    """In a fork of a process that has imported torch once for all pages."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "caffe_core.net.net", "caffe_cli.main"])
    with ProcessPoolExecutor(1, context) as process:
        process.submit(follow, text, name, folder).result()


@each_page
def test_a_page_runs_as_written(page, tmp_path):
    follow_apart(page.read_text(encoding="utf-8"), str(page), tmp_path)


def test_the_picture_shows_real_output(tmp_path):
    lines = [line.text for line in ElementTree.parse(ROOT / "docs/demo.svg").findall("{*}text")]
    follow_apart("\n".join(["```console", "$ cd examples/fashion", *lines, "```"]), "demo.svg", tmp_path)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("console\n$ echo one two\none ...\none two", "should print\none two"),
        ("sh\ntrue\ncaffe layers Nonesuch", "caffe layers Nonesuch\nfailed"),
        ("python\nassert False, 'it ran'", "it ran"),
        ("bash\ntrue", "would go untested"),
    ],
    ids=["console", "sh", "python", "unknown"],
)
def test_a_wrong_page_fails(block, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        follow_apart(f"```{block}\n```", "page.md", tmp_path)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
