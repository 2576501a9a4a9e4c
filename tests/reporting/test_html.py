"""End-to-end tests of the HTML report in Chromium."""

import ast
import math
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import hpsearch
from hpsearch.reporting.html import data
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    count_journal_lines,
    run_cli,
    save_simulated_run,
    simulate_search,
    start_cli,
    wait_until,
    write_file,
)
from tests.reporting.test_formats import MARKUP_STRINGS

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="requires chromium on PATH")

REPORT_FILE = "report.html"
SPACE = {
    "lr": {"min": 1e-7, "max": 1, "scale": "log"},
    "layers": {"min": 1, "max": 6},
    "kernel": ["rbf", "poly", None],
    "degree": {"min": 2, "max": 4, "when": {"kernel": "poly"}},
    "beta2": [1e-6, 0.99999, 0.999999],
    "<b>name</b>": MARKUP_STRINGS,
}
# Trials after the fifth block until the file "unblock" exists.
BLOCKING_OBJECTIVE = """
import pathlib, time

def objective(x, trial):
    while trial.number > 5 and not pathlib.Path("unblock").exists():
        time.sleep(0.02)
    return x
"""


def compute_curve(lr, layers, degree=0, **other_params):
    return [math.nan] if lr > 0.3 else 1 + abs(math.log10(lr) + 3) / 20 + (layers + degree) / 50 + 0.2 / np.arange(1, 9)


class ReportPage:
    """`REPORT_FILE` in a browser tab. `errors` collects console messages, exceptions, dialogs and network requests."""

    def __init__(self, browser, **page_options):
        self.tab = browser.new_page(**page_options)
        self.errors = []
        for event in ("console", "pageerror", "dialog"):
            self.tab.on(event, self.errors.append)
        self.tab.on("request", self._record_network_request)
        self.tab.goto(Path(REPORT_FILE).resolve().as_uri())
        self.wait_until_rendered()

    def _record_network_request(self, request):
        if not request.url.startswith("file:"):
            self.errors.append(request.url)

    def wait_until_rendered(self):
        self.tab.wait_for_selector("#dashboard[data-stale=none]", state="attached")

    def apply_filter(self, text):
        """Enter the filter `text`, and return the number of matching trials."""
        self.tab.fill("#filter", text)
        return int(self.tab.inner_text("#trial-count").split()[0].replace(",", ""))

    def locate_figure(self, title):
        caption = self.tab.get_by_text(title, exact=True).and_(self.tab.locator("figcaption"))
        return self.tab.locator("figure").filter(has=caption)

    def get_traces(self, title):
        self.wait_until_rendered()
        return self.locate_figure(title).locator(".plot").evaluate("plot => plot.data")

    def get_plotted_trial_numbers(self, title):
        """Return the trial numbers in the named traces of the figure `title`. Dimmed trials are not included."""
        return {number for trace in self.get_traces(title) if trace.get("name") for number in trace["customdata"]}

    def get_axis_ranges(self, title):
        plot = self.locate_figure(title).locator(".plot")
        return plot.evaluate("plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]")

    def to_screen_coordinates(self, title, x, y):
        """Scroll to the figure `title`, and convert its data coordinates `x` and `y` to viewport pixels."""
        self.locate_figure(title).scroll_into_view_if_needed()
        box = self.locate_figure(title).locator(".nsewdrag").bounding_box()
        x_fraction, y_fraction = (
            (value - low) / (high - low) for value, (low, high) in zip((x, y), self.get_axis_ranges(title), strict=True)
        )
        return box["x"] + x_fraction * box["width"], box["y"] + (1 - y_fraction) * box["height"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser):
    """Yield a function that opens the report of a run, and assert at teardown that no page recorded an error."""
    pages = []

    def open_page(run=None, **page_options):
        if run:
            hpsearch.report(run, output=REPORT_FILE)
        pages.append(ReportPage(browser, **page_options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.tab.close()
    assert [page.errors for page in pages] == [[]] * len(pages)


@pytest.fixture
def simulated_run():
    """Return a run of 150 trials in `SPACE`, in which trial 5 is an outlier."""
    history = simulate_search(compute_curve, SPACE, 150, method="random")
    history.trials[5].score = 40.0
    return hpsearch.result(save_simulated_run(history, name=MARKUP_STRINGS[0]))


@pytest.mark.slow
def test_filter_matches_trials_or_reports_an_error(open_report, simulated_run):
    page, all_params = open_report(simulated_run), [trial["params"] for trial in simulated_run.trials]
    predicates_by_filter = {
        "layers>=4": lambda params: params["layers"] >= 4,
        "kernel != poly": lambda params: params["kernel"] != "poly",
        "beta2=1e-6": lambda params: params["beta2"] == 1e-6,
        "beta2==0.999999 and LAYERS<=2": lambda params: params["beta2"] == 0.999999 and params["layers"] <= 2,
        "degree=not set kernel=null": lambda params: params["kernel"] is None,
        f"lr={all_params[3]['lr']:.5g}": lambda params: params is all_params[3],
        "failed a|b": lambda params: params["lr"] > 0.3 and params["<b>name</b>"] == "a|b",
        '"<b>name</b>"="=1+1"': lambda params: params["<b>name</b>"] == "=1+1",
    }
    for filter_text, predicate in predicates_by_filter.items():
        assert page.apply_filter(filter_text) == sum(map(predicate, all_params)), filter_text
        assert page.tab.inner_text("#filter-error") == "", filter_text
    for filter_text in ("depth>3", "layers>many", "kernel>3", "layers>=", "layers=1 or layers=2"):
        assert page.apply_filter(filter_text) == 150, filter_text
        assert "not understood" in page.tab.inner_text("#filter-error"), filter_text


@pytest.mark.slow
def test_text_and_box_filters_apply_to_table_and_figures(open_report, simulated_run):
    page = open_report(simulated_run)
    page.apply_filter("layers=2")
    expected_numbers = {trial["trial"] for trial in simulated_run.trials if trial["params"]["layers"] == 2}
    assert page.get_plotted_trial_numbers("lr") == expected_numbers
    assert page.get_plotted_trial_numbers("Best score against time") == expected_numbers
    assert page.get_plotted_trial_numbers("Each line is a trial") - {None} == expected_numbers

    _, (low, high) = page.get_axis_ranges("lr")
    page.tab.mouse.move(*page.to_screen_coordinates("lr", -0.03, low + 1e-3))
    page.tab.mouse.down()
    page.tab.mouse.move(*page.to_screen_coordinates("lr", 3 / 7, high - 1e-3), steps=4)
    page.tab.mouse.up()
    page.tab.get_by_text("within a box").wait_for()
    expected_numbers &= {trial["trial"] for trial in simulated_run.trials if trial["params"]["lr"] < 1e-4}
    listed_numbers = set(map(int, page.tab.locator("#trials td:nth-child(2)").all_inner_texts()))
    assert listed_numbers == page.get_plotted_trial_numbers("kernel") == expected_numbers

    page.tab.click("#clear")
    assert len(page.get_plotted_trial_numbers("kernel")) == 150


@pytest.mark.slow
def test_click_selects_trials_for_comparison_and_hover_shows_tooltip(open_report, simulated_run):
    page = open_report(simulated_run)
    best_number, best_params = simulated_run.trials[0]["trial"], simulated_run.trials[0]["params"]
    [outlier_trace] = [trace for trace in page.get_traces("lr") if trace.get("name") == "off the scale"]
    assert "1 beyond the scale" in page.locate_figure("lr").inner_text()
    page.tab.mouse.click(*page.to_screen_coordinates("lr", outlier_trace["x"][0], outlier_trace["y"][0]), delay=50)
    page.tab.locator("#detail").get_by_text("Trial 5:").wait_for()
    assert page.tab.locator("#trials tr[aria-selected=true]").get_attribute("data-trial") == "5"

    page.tab.click(f"#trials tr[data-trial='{best_number}']")
    compared_names = page.tab.locator("#comparison td:first-child").all_inner_texts()
    [outlier_params] = [trial["params"] for trial in simulated_run.trials if trial["trial"] == 5]
    expected_names = {name for name in SPACE if outlier_params.get(name, "-") != best_params.get(name, "-")}
    assert SPACE.keys() & compared_names == expected_names
    assert page.get_plotted_trial_numbers("Their curves") - {None} == {5, best_number}
    assert page.locate_figure("layers").locator(".selection-marker").count() == 2

    page.tab.click("#clear")
    page.apply_filter(f"trial={best_number}")
    for title in ("Learning curves", "Each line is a trial"):
        trace = page.get_traces(title)[0]
        page.tab.mouse.move(*page.to_screen_coordinates(title, trace["x"][6], trace["y"][6]), steps=2)
        page.tab.locator("#tooltip").get_by_text(f"Trial {best_number}:").wait_for()
        assert f"<b>name</b> = {best_params['<b>name</b>']}" in page.tab.locator("#tooltip").text_content()
    assert page.tab.inner_text("h1") == MARKUP_STRINGS[0]
    assert page.tab.locator("img, b, a").count() == 0


@pytest.mark.slow
def test_inactive_null_and_nearly_equal_values_have_distinct_ticks(open_report, simulated_run):
    page = open_report(simulated_run)
    assert "degree" not in simulated_run.best_params and len(page.get_plotted_trial_numbers("degree")) == 150
    expected_ticks = {
        "degree": ["not set", "2", "3", "4"],
        "kernel": ["rbf", "poly", "null"],
        "beta2": ["1e-6", "0.99999", "0.999999"],
    }
    ticks = {name: page.locate_figure(name).locator(".xtick").all_text_contents() for name in expected_ticks}
    assert ticks == expected_ticks


@pytest.mark.slow
def test_mobile_layout_shows_trial_error_and_log_and_copies_best_params(open_report):
    source = "def objective(x, tag):\n    print('<i>loading</i>')\n    assert x < 0.6, 'too large'\n    return x"
    config = build_function_config(source, {"x": UNIT_RANGE, "tag": "it's 1e3"}, search={"method": "random"})
    result = hpsearch.run(config, trials=8, quiet=True)
    viewport = {"width": 390, "height": 700}
    page = open_report(result, viewport=viewport, has_touch=True, is_mobile=True, color_scheme="dark")
    page.tab.locator("#trials tr.failed td").first.tap()
    for expected_text in ("AssertionError: too large", "<i>loading</i>", "it's 1e3"):
        assert expected_text in page.tab.inner_text("#detail")
    assert page.tab.evaluate("document.documentElement.scrollWidth") <= 390
    page.tab.get_by_role("button", name="Close").tap()

    def copy_snippet(format_name):
        page.tab.get_by_role("button", name=format_name).tap()
        return page.tab.input_value("textarea")

    assert yaml.safe_load(copy_snippet("YAML")) == ast.literal_eval(copy_snippet("Python")) == result.best_params
    assert shlex.split(copy_snippet("Command line")) == [f"--x={result.best_params['x']!r}", "--tag=it's 1e3"]


@pytest.mark.slow
def test_tabular_report_shows_pareto_front_model_figures_and_retraining_command(open_report):
    result = hpsearch.run(build_trainer_config(metric=["val_loss", "weights"]), quiet=True)
    page = open_report(result)
    [pareto_trace] = [trace for trace in page.get_traces("val_loss against weights") if trace.get("name") == "front"]
    assert pareto_trace["customdata"] == result.summary["pareto"]
    assert page.get_traces("Which columns matter")[0]["x"] == list(result.summary["columns"].values())
    assert page.locate_figure("Confusion matrix").locator(".ytick text").all_text_contents() == ["ant", "bee", "cat"]
    run_cli(*shlex.split(page.tab.get_by_role("button", name="Command line").get_attribute("data-copy"))[1:])
    retrained_result = hpsearch.result()
    assert retrained_result.folder != result.folder
    assert retrained_result.best_score == result.best_score


@pytest.mark.slow
def test_babysit_report_shows_rolled_back_stages(open_report):
    config = build_trainer_config()
    hpsearch.babysit(config, stages=3, quiet=True)
    page = open_report(hpsearch.babysit(config, back=1, set={"learning_rate": 0.002}, stages=1, quiet=True))
    stages_by_trace = {
        trace["name"]: {tooltip.split("\n")[0][:7] for tooltip in trace.get("customdata", ()) if tooltip}
        for trace in page.get_traces("The whole course")
    }
    assert stages_by_trace["kept"] == {"Stage 1", "Stage 4"}
    assert stages_by_trace["rolled back"] == {"Stage 2", "Stage 3"}
    overview = page.tab.inner_text("#overview")
    assert "learning_rate=0.002" in overview and "Winner" not in overview


@pytest.mark.slow
def test_report_notes_truncation_to_size_limit(open_report, monkeypatch):
    monkeypatch.setattr(data, "MAX_PACKED_BYTES", 50_000)
    page = open_report(save_simulated_run(simulate_search(compute_curve, SPACE, 1200, method="random")))
    assert "of 1,200 trials" in page.tab.inner_text("#notes") and "8 points" in page.tab.inner_text("#notes")
    assert "curves are drawn" in page.locate_figure("Learning curves").inner_text()
    assert len(page.tab.locator("#data").text_content()) <= 50_000


@pytest.mark.slow
def test_auto_reload_updates_page_and_preserves_filter_and_selection(open_report):
    write_file("c.yaml", build_function_config(BLOCKING_OBJECTIVE, {"x": UNIT_RANGE}))
    with start_cli("run", "c.yaml", "--trials", 9) as search_process:
        wait_until(lambda: count_journal_lines("runs/c") >= 7)
        with start_cli("report", "--watch", "--output", REPORT_FILE) as report_process:
            try:
                wait_until(Path(REPORT_FILE).exists)
                page = open_report()
                assert page.apply_filter("trial>1") == 4
                assert "Still running" in page.tab.inner_text("#overview")
                page.tab.click("#trials tr[data-trial='3']")
            finally:
                Path("unblock").touch()
            assert (search_process.wait(60), report_process.wait(60)) == (0, 0)
    page.tab.get_by_text("8 of 9 trials").wait_for()
    page.tab.get_by_text("Still running.").wait_for(state="detached")
    assert page.tab.locator("#trials tr[aria-selected=true]").get_attribute("data-trial") == "3"
    assert page.get_plotted_trial_numbers("x") == set(range(2, 10))
    assert "Trial 3" in page.tab.inner_text("#detail")
