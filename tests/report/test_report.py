"""`--report`, as JSON and as a page."""

import html.parser

import pytest
from browser import in_browser

from gpubuild.events import Planned, StepFinished, ignore
from gpubuild.report.journal import Journal

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)<script>"


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in self.tags}
        names = {name for _, attributes in self.tags for name in attributes}
        assert not any(name.startswith("on") or name in ("src", "href") for name in names)


def step(number, started, seconds, memory_mb, *needs):
    return StepFinished(number, "t", "s", None, "ran", started, seconds, memory_mb, needs=needs)


def test_the_critical_path_and_the_peak():
    journal = Journal(ignore)
    for event in (step(0, 0, 1, 10), step(1, 1, 2, 30, 0), step(2, 0, 2.5, 100)):
        journal(event)
    journal(step(3, 3, 1, 50, 1, 2))
    report = journal.report(None)
    assert (report["critical_path"], report["peak_memory_mb"]) == ([0, 1, 3], 130)


def test_a_second_attempt_reuses_no_id():
    journal = Journal(ignore)
    for event in (Planned(1), step(0, 0, 1, 1), Planned(1), step(0, 0, 2, 1), step(1, 2, 2, 1, 0)):
        journal(event)
    report = journal.report(None)
    assert [each["id"] for each in report["steps"]] == [0, 1, 2]
    assert report["critical_path"] == [1, 2]


def test_json_and_page_of_a_real_build(work, kernel):
    command = ("compile", kernel, "-o", "k.so", "--arch", "8.0")
    report = work.build(*command)
    steps = {each["id"]: each for each in report["steps"]}
    assert {"tool", "source", "arch", "seconds", "cached"} <= set(steps[0])
    tools = [steps[number]["tool"] for number in report["critical_path"]]
    assert (tools[0], tools[-1]) == ("preprocess", "link")
    assert sum(steps[n]["seconds"] for n in report["critical_path"]) <= report["seconds"]
    work.gpubuild(*command, "--report", "out.html")
    text = Page((work.root / "out.html").read_text()).text
    assert f"{len(steps)} of {len(steps)}cache hits" in text
    assert f"as written{report['sources'][0]['reason']}" in text


@pytest.fixture
def failed_page(work):
    name = f'"><{MARKUP} $title.cpp'
    (work.root / name).write_bytes(f"#error </pre>{MARKUP} caf".encode() + b"\xe9\n")
    work.gpubuild("compile", name, "-o", "a.so", f"-DX={MARKUP}", "--report", "r.html", status=1)
    return work.root / "r.html"


def test_paths_and_compiler_output_stay_text(failed_page):
    page = Page(failed_page.read_text(encoding="utf-8"))
    page.assert_inert()
    assert f"{MARKUP} $title.cpp" in page.text and f"#error </pre>{MARKUP}" in page.text


@pytest.mark.servers
def test_in_a_real_browser(work, failed_page):
    done = in_browser(work, failed_page.as_uri())
    page = Page(done.stdout)
    page.assert_inert()
    assert "The build failed" in page.text and f"#error </pre>{MARKUP}" in page.text
    assert ("i", "failed") in [
        (tag, each.get("class")) for tag, each in page.tags if "style" in each
    ]
    assert "CONSOLE" not in done.stderr  # the page asked for nothing that its policy forbids
