// The tooltip and the detail panel of one trial, and the comparison table of the selected trials.
const MAX_TOOLTIP_PARAMETERS = 8;

function createDefinitionList(entries) {
  const list = createElement("dl");
  for (const [name, value] of entries) {
    list.append(createElement("dt", name), createElement("dd", formatValue(value, MAX_SIGNIFICANT_DIGITS)));
  }
  return list;
}

function formatTrialHeading(trial) {
  const score = trial.score === null ? [] : [`${report.metric} ${formatValue(trial.score, 6)}`];
  return [`Trial ${trial.trial}: rank ${formatCount(trial.rank)}`, ...score, formatStatusAndFlags(trial)].join(", ");
}

function buildTooltipLines(trial) {
  const metricLines = report.secondary_metrics
    .filter((name) => name in trial.metrics)
    .map((name) => `${name} ${formatValue(trial.metrics[name])}`);
  const parameterLines = report.parameters
    .slice(0, MAX_TOOLTIP_PARAMETERS)
    .map(({ name }) => `${name} = ${formatValue(trial.params[name]) || NOT_SET_LABEL}`);
  const omittedCount = report.parameters.length - parameterLines.length;
  if (omittedCount) parameterLines.push(`and ${omittedCount} more; click to see all`);
  return [formatTrialHeading(trial), ...metricLines, ...parameterLines];
}

// Shows `lines` next to the position of `pointerEvent`, within the viewport.
function showTooltip(lines, pointerEvent) {
  const { clientX, clientY } = pointerEvent;
  const tooltip = getElement("tooltip");
  tooltip.replaceChildren(...lines.map((line) => createElement("div", line)));
  tooltip.hidden = false;
  const fitsBelow = clientY + tooltip.offsetHeight + 24 < window.innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(clientX + 14, window.innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${fitsBelow ? clientY + 14 : Math.max(4, clientY - tooltip.offsetHeight - 14)}px`;
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}

// Returns a heading and a body for each section of the detail panel that applies to `trial`.
function createDetailSections(trial) {
  const inactiveParams = report.searched_parameter_names
    .filter((name) => !Object.hasOwn(trial.params, name))
    .map((name) => [name, NOT_SET_LABEL]);
  const params = [...Object.entries(trial.params), ...inactiveParams, ...Object.entries(report.fixed_params)];
  const log = trial.log ?? `It is not in this page. See: hpsearch show --trial ${trial.trial}`;
  const sections = {
    Error: trial.error && createElement("pre", trial.error, "failed"),
    Settings: createDefinitionList(params),
    Metrics: trial.score !== null && createDefinitionList(Object.entries(trial.metrics)),
    "The end of its log": log && createElement("pre", log),
  };
  return Object.entries(sections).flatMap(([title, body]) => (body ? [createElement("h3", title), body] : []));
}

function renderDetailPanel() {
  const panel = getElement("detail");
  const trial = report.trialsByNumber.get(uiState.detailNumber);
  panel.hidden = !trial;
  if (!trial) return;
  const closeButton = createElement("button", "Close", "close");
  closeButton.addEventListener("click", () => updateUiState({ detailNumber: null }));
  let subheading = `${trial.epochs} epoch(s) in ${formatValue(trial.seconds, 3)} s, seed ${trial.seed}.`;
  if (trial.resumed_at.length) subheading += ` It went on after epoch ${trial.resumed_at.join(" and ")}.`;
  const scrollOffset = panel.dataset.trial === String(trial.trial) ? panel.scrollTop : 0;
  panel.replaceChildren(
    closeButton,
    createElement("h2", formatTrialHeading(trial)),
    createElement("p", subheading, "muted"),
    ...createDetailSections(trial),
  );
  panel.dataset.trial = trial.trial;
  panel.scrollTop = scrollOffset;
}

// Renders a row for each table column in which the selected trials differ.
function renderComparison() {
  const trials = getSelectedTrials();
  getElement("comparison").hidden = trials.length < 2;
  if (trials.length < 2) return;
  const body = createElement("tbody");
  const headerRow = body.insertRow();
  headerRow.append(createElement("th", "what differs"));
  for (const trial of trials) {
    headerRow.appendChild(createElement("th", `trial ${trial.trial}`)).style.color = getSelectionColor(trial);
  }
  for (const column of report.tableColumns.filter(({ title }) => title !== "trial")) {
    const cells = formatColumnCells(column, trials);
    if (new Set(cells).size < 2) continue;
    const valueCells = cells.map((cell) => createElement("td", cell || column.missingLabel));
    body.insertRow().append(createElement("td", column.title), ...valueCells);
  }
  getElement("comparison").querySelector("table").replaceChildren(body);
}
