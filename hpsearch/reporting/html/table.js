// The sortable table of trials. Only the first `rowLimit` rows are in the DOM.
const INITIAL_ROW_LIMIT = 30;
let rowLimit = INITIAL_ROW_LIMIT;

// Returns the columns of the table, which filters also refer to. Each has a `title` and `getValue(trial)`, and
// optionally an `alias`, `formatCell(trial)` and a `missingLabel`. A missing value is undefined, because null is a
// valid parameter value.
function buildTableColumns(trials) {
  const listKeys = (section) => trials.flatMap((trial) => Object.keys(trial[section]));
  const createFieldColumn = (title) => ({ title, getValue: (trial) => trial[title] ?? undefined });
  const createSectionColumn = (section, title) => ({
    title,
    missingLabel: section === "params" ? NOT_SET_LABEL : "",
    getValue: (trial) => (Object.hasOwn(trial[section], title) ? trial[section][title] : undefined),
  });
  const parameterNames = [...new Set([...report.searched_parameter_names, ...listKeys("params")])];
  const metricColumns = [...new Set([...report.secondary_metrics, ...listKeys("metrics")])]
    .filter((name) => name !== report.metric)
    .map((name) => createSectionColumn("metrics", name));
  return [
    createFieldColumn("rank"),
    createFieldColumn("trial"),
    { title: report.metric, alias: "score", getValue: (trial) => trial.score ?? undefined },
    ...metricColumns.slice(0, report.secondary_metrics.length),
    { title: "status", getValue: (trial) => trial.status, formatCell: formatStatusAndFlags },
    ...parameterNames.map((name) => createSectionColumn("params", name)),
    ...["epochs", "seconds", "round"].map(createFieldColumn),
    ...metricColumns.slice(report.secondary_metrics.length),
    createFieldColumn("error"),
  ];
}

function formatColumnCells(column, trials) {
  return column.formatCell ? trials.map(column.formatCell) : formatDistinctValues(trials.map(column.getValue));
}

// Returns `trials`, which are in rank order, in the order of `uiState.sortOrder`. Missing values are always last.
function sortTrials(trials) {
  const { title, direction } = uiState.sortOrder;
  if (title === "rank" && direction > 0) return trials;
  const sortColumn = report.tableColumns.find((column) => column.title === title) ?? report.tableColumns[0];
  const entries = trials.map((trial) => [sortColumn.getValue(trial), trial]);
  entries.sort(([left], [right]) => {
    if (left === undefined || right === undefined) return (left === undefined) - (right === undefined);
    if (typeof left === "number" && typeof right === "number") return direction * (left - right);
    return direction * (formatValue(left) < formatValue(right) ? -1 : Number(formatValue(left) > formatValue(right)));
  });
  return entries.map(([, trial]) => trial);
}

function sortByColumn(title) {
  const direction = title === uiState.sortOrder.title ? -uiState.sortOrder.direction : 1;
  uiState.sortOrder = { title, direction };
  renderTableHeader();
  renderTableBody(currentView.matchingTrials);
}

function renderTableHeader() {
  const headerRow = createElement("tr");
  for (const { title } of report.tableColumns) {
    const cell = headerRow.appendChild(createElement("th"));
    cell.append(createElement("button", title));
    if (title === uiState.sortOrder.title) {
      cell.setAttribute("aria-sort", uiState.sortOrder.direction > 0 ? "ascending" : "descending");
    }
    cell.addEventListener("click", () => sortByColumn(title));
  }
  getElement("trials").tHead.replaceChildren(headerRow);
}

// Renders the first `rowLimit` of `matchingTrials`, preceded by any selected trials beyond that limit.
function renderTableBody(matchingTrials) {
  const firstTrials = sortTrials(matchingTrials).slice(0, rowLimit);
  const pinnedTrials = getSelectedTrials().filter(
    (trial) => !firstTrials.includes(trial) && matchingTrials.includes(trial),
  );
  const trials = [...pinnedTrials, ...firstTrials];
  const cellsByColumn = report.tableColumns.map((column) => formatColumnCells(column, trials));
  const body = createElement("tbody");
  trials.forEach((trial, rowIndex) => {
    body.append(createTrialRow(trial, cellsByColumn.map((cells) => cells[rowIndex])));
  });
  getElement("trials").tBodies[0].replaceWith(body);
  renderTrialCount(trials.length, matchingTrials.length);
}

function createTrialRow(trial, cells) {
  const row = createElement("tr", "", trial.status);
  row.tabIndex = 0;
  row.dataset.trial = trial.trial;
  row.setAttribute("aria-selected", uiState.selectedNumbers.includes(trial.trial));
  row.style.setProperty("--selection", getSelectionColor(trial) ?? "");
  report.tableColumns.forEach((column, index) => {
    const isMissing = column.missingLabel && column.getValue(trial) === undefined;
    row.append(isMissing ? createElement("td", column.missingLabel, "muted") : createElement("td", cells[index]));
  });
  return row;
}

function renderTrialCount(listedCount, matchingCount) {
  let text = `${formatCount(matchingCount)} of ${formatCount(report.trials.length)} trials`;
  if (uiState.boxFilter) text += `, within a box in “${uiState.boxFilter.figureTitle}”`;
  if (listedCount < matchingCount) text += `; ${formatCount(listedCount)} listed`;
  getElement("trial-count").textContent = text;
  getElement("show-more").hidden = listedCount >= matchingCount;
}

function showMoreRows() {
  rowLimit *= 3;
  renderTableBody(currentView.matchingTrials);
}
