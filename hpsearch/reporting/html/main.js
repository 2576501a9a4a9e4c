// The entry point: loads the report, handles input events, and propagates each change of `uiState` to the page.
const POLL_INTERVAL_MS = 1500;
const POLL_TIMEOUT_MS = 5 * POLL_INTERVAL_MS;

let currentPackedData = getElement("data").textContent;
let currentOverviewHtml = getElement("overview").innerHTML;
let viewportWidth = window.innerWidth;

// Decodes `packedData`, which is base64-encoded, gzip-compressed JSON.
async function unpackReport(packedData) {
  const binaryString = atob(packedData);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binaryString.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function loadReport() {
  report = await unpackReport(currentPackedData);
  report.trialsByNumber = new Map(report.trials.map((trial) => [trial.trial, trial]));
  report.tableColumns = buildTableColumns(report.trials);
  getElement("explorer").hidden = Boolean(report.current_stages);
  getElement("notes").textContent = report.notes.join(" ");
  renderTableHeader();
  layOutFigures();
  updateUiState({ filterText: uiState.filterText });
}

// Merges `changes` into `uiState`, and renders the parts of the page that depend on it.
function updateUiState(changes) {
  Object.assign(uiState, changes);
  getElement("clear").hidden = !(uiState.filterText || uiState.boxFilter || uiState.selectedNumbers.length);
  if ("filterText" in changes || "boxFilter" in changes) {
    const { matchingTrials, errorMessage } = filterTrials();
    getElement("filter-error").textContent = errorMessage;
    applyFilterToFigures(matchingTrials);
  } else {
    applySelectionToFigures();
  }
  renderTableBody(currentView.matchingTrials);
  renderDetailPanel();
  renderComparison();
}

function toggleSelection(trialNumber) {
  const { selectedNumbers } = uiState;
  if (selectedNumbers.includes(trialNumber)) {
    updateUiState({ selectedNumbers: selectedNumbers.filter((number) => number !== trialNumber), detailNumber: null });
  } else {
    updateUiState({ selectedNumbers: [...selectedNumbers, trialNumber], detailNumber: trialNumber });
  }
}

function clearFiltersAndSelection() {
  getElement("filter").value = "";
  updateUiState({ filterText: "", boxFilter: null, selectedNumbers: [], detailNumber: null });
}

// Copies the snippet of `button` to the clipboard. It is also shown selected, in case the browser denies access.
async function copySnippet(button) {
  const textArea = Object.assign(createElement("textarea", button.dataset.copy), { readOnly: true, rows: 4 });
  button.closest("section").querySelector("textarea")?.remove();
  button.parentNode.after(textArea);
  textArea.select();
  await navigator.clipboard?.writeText(button.dataset.copy).catch(() => document.execCommand("copy"));
}

// Loads this file in a hidden frame, where reload_frame.js posts its content back, and applies any changes.
function pollForUpdate() {
  const url = `${location.href.split(/[?#]/)[0]}?reload=${Date.now()}`;
  const frame = Object.assign(createElement("iframe"), { hidden: true, src: url });
  const finishPoll = (shouldPollAgain) => {
    clearTimeout(timeoutId);
    window.removeEventListener("message", handleMessage);
    frame.remove();
    if (shouldPollAgain) setTimeout(pollForUpdate, POLL_INTERVAL_MS);
  };
  const timeoutId = setTimeout(() => finishPoll(true), POLL_TIMEOUT_MS);
  const handleMessage = async ({ source, data }) => {
    if (source !== frame.contentWindow) return;
    finishPoll(data.autoReload);
    if (data.overviewHtml !== currentOverviewHtml) {
      currentOverviewHtml = data.overviewHtml;
      getElement("overview").innerHTML = currentOverviewHtml; // the user's text in it was escaped by __init__.py
    }
    if (data.packedData !== currentPackedData) {
      currentPackedData = data.packedData;
      await loadReport();
    }
  };
  window.addEventListener("message", handleMessage);
  document.body.append(frame);
}

// Toggles the selection of a table row on a click or on the Enter key.
function handleRowEvent({ target, key }) {
  const trialNumber = target.closest("tbody tr")?.dataset.trial;
  if (!trialNumber || (key && key !== "Enter")) return;
  toggleSelection(Number(trialNumber));
  if (key) getElement("trials").querySelector(`[data-trial="${trialNumber}"]`)?.focus();
}

function handleScroll() {
  hideTooltip();
  scheduleRender();
}

function handleResize() {
  if (viewportWidth === window.innerWidth) return;
  viewportWidth = window.innerWidth;
  invalidateAllFigures();
}

async function main() {
  getElement("filter").addEventListener("input", ({ target }) => updateUiState({ filterText: target.value }));
  getElement("clear").addEventListener("click", clearFiltersAndSelection);
  getElement("show-more").addEventListener("click", showMoreRows);
  getElement("trials").addEventListener("click", handleRowEvent);
  getElement("trials").addEventListener("keydown", handleRowEvent);
  getElement("overview").addEventListener("click", ({ target }) => target.dataset.copy && copySnippet(target));
  window.addEventListener("scroll", handleScroll, { passive: true });
  window.addEventListener("resize", handleResize);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", invalidateAllFigures);
  uiState.filterText = getElement("filter").value; // the browser may restore the input's value after a reload
  await loadReport();
  if (getElement("data").dataset.autoReload === "true") setTimeout(pollForUpdate, POLL_INTERVAL_MS);
}

main();
