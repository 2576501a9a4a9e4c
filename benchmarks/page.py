"""Measure the size of the HTML report, and its load time and response times in Chromium, for several run sizes."""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from statistics import median

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

import hpsearch
from benchmarks.common import create_temporary_directory, measure_seconds, print_table
from tests.helpers import UNIT_RANGE, save_simulated_run, simulate_search

RUN_SIZES = ((100, 8, 30), (10_000, 8, 30), (10_000, 30, 100))  # trial count, parameter count and epoch count
REPEAT_COUNT = 5
# Resolves to the current time once the table and all visible figures have been rendered and painted.
WAIT_FOR_PAINT_SCRIPT = """async () => {
    const waitForFrame = () => new Promise(requestAnimationFrame);
    while ([undefined, "visible"].includes(document.getElementById("dashboard").dataset.stale)) await waitForFrame();
    await waitForFrame();
    return performance.now();
}"""
ACTION_SCRIPTS = {
    "a click": "index => document.querySelectorAll('#trials tbody tr')[index].click()",
    "a filter": """index => {
        const input = Object.assign(document.getElementById("filter"), { value: `x0<0.${index + 4}` });
        input.dispatchEvent(new Event("input"));
    }""",
}
SCROLL_TARGETS = {"at the table": "#trials", "among the small figures": ".figures.small"}


def create_run(trial_count: int, parameter_count: int, epoch_count: int) -> Path:
    """Save a simulated random search under the working directory, and return its run directory.

    The search has `trial_count` trials, each with `parameter_count` parameters and `epoch_count` epochs.
    """

    def compute_curve(**params):
        loss = sum((value - 0.3) ** 2 / divisor for divisor, value in enumerate(params.values(), 1))
        return loss + 1 / np.arange(1, epoch_count + 1)

    space = {f"x{index}": UNIT_RANGE for index in range(parameter_count)}
    return save_simulated_run(simulate_search(compute_curve, space, trial_count, method="random"))


def measure_load_seconds(tab: Page, report_path: Path) -> float:
    durations = []
    for _ in range(REPEAT_COUNT):
        tab.goto(report_path.as_uri())
        durations.append(tab.evaluate(WAIT_FOR_PAINT_SCRIPT) / 1000)
    return median(durations)


def measure_response_seconds(tab: Page, scroll_selector: str, action_script: str) -> float:
    """Return the median seconds from `action_script` to the next full paint, with `scroll_selector` in view."""
    timing_script = f"""async index => {{
        const startTime = performance.now();
        ({action_script})(index);
        return await ({WAIT_FOR_PAINT_SCRIPT})() - startTime;
    }}"""
    durations = []
    for index in range(REPEAT_COUNT):
        tab.wait_for_selector("#dashboard[data-stale=none]", state="attached")
        tab.locator(scroll_selector).evaluate("element => element.scrollIntoView()")
        durations.append(tab.evaluate(timing_script, index) / 1000)
    tab.evaluate("document.getElementById('clear').click()")
    return median(durations)


def measure_report(browser: Browser, trial_count: int, parameter_count: int, epoch_count: int) -> list:
    """Return a row with the HTML report's write time, size, and load and response times in `browser`.

    The row starts with the `trial_count`, `parameter_count` and `epoch_count` of the simulated run.
    """
    with create_temporary_directory() as directory, chdir(directory):
        run_directory, report_path = create_run(trial_count, parameter_count, epoch_count), directory / "page.html"
        write_seconds = measure_seconds(lambda: hpsearch.report(run_directory, output=report_path))
        row = [trial_count, parameter_count, epoch_count, write_seconds, os.path.getsize(report_path) / 1e6]
        with browser.new_page(viewport={"width": 1280, "height": 900}) as tab:
            row.append(measure_load_seconds(tab, report_path))
            for selector in SCROLL_TARGETS.values():
                row += [measure_response_seconds(tab, selector, script) for script in ACTION_SCRIPTS.values()]
    return row


def main() -> None:
    response_titles = [f"{action}, {target}, s" for target in SCROLL_TARGETS for action in ACTION_SCRIPTS]
    header = ["trials", "parameters", "epochs", "written in, s", "MB", "opens in, s", *response_titles]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print_table(header, (measure_report(browser, *run_size) for run_size in RUN_SIZES))


if __name__ == "__main__":
    main()
