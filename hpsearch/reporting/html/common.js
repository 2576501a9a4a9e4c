// The state that all scripts share, DOM helpers, and the formatting of values and trials.
// User-supplied text must reach the DOM only through textContent, so that it is never parsed as HTML.
const SELECTION_COLORS = ["#d6409f", "#12a594", "#8e4ec6", "#ad7f58", "#46a758", "#00a2c7"];
const NOT_SET_LABEL = "not set";
const MAX_SIGNIFICANT_DIGITS = 17;

// The data from data.py. loadReport in main.js adds `trialsByNumber` and `tableColumns`.
let report;
const uiState = {
  filterText: "",
  boxFilter: null, // { figureTitle, trialNumbers } of a box selection in a figure
  selectedNumbers: [],
  detailNumber: null, // the number of the trial in the detail panel
  sortOrder: { title: "rank", direction: 1 },
};

const getElement = (id) => document.getElementById(id);
const getCssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const formatCount = (count) => count.toLocaleString("en");

function createElement(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Returns `value` as text, with a non-integer rounded to `digits` significant digits. Undefined gives "".
function formatValue(value, digits = 5) {
  if (value === undefined) return "";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return String(value);
  // Add digits so that 0.999999 is not rounded to 1.
  if (value > 0.9 && value < 1) digits = Math.max(digits, 1 - Math.floor(Math.log10(1 - value)));
  const rounded = Number(value.toPrecision(Math.min(digits, MAX_SIGNIFICANT_DIGITS)));
  return Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

// Formats `values` with the fewest significant digits, at least `minDigits`, that keep distinct numbers distinct.
function formatDistinctValues(values, minDigits = 5) {
  const numbers = [...new Set(values.filter((value) => typeof value === "number"))];
  const hasCollision = (precision) => new Set(numbers.map((value) => formatValue(value, precision))).size < numbers.length;
  let digits = minDigits;
  while (digits < MAX_SIGNIFICANT_DIGITS && hasCollision(digits)) digits++;
  return values.map((value) => formatValue(value, digits));
}

function formatStatus(trial) {
  if (trial.cut) return "cut by the time limit";
  const status = trial.status === "stopped" ? "stopped (paused)" : trial.status;
  return trial.resumed_at.length ? `${status}, resumed` : status;
}

// Returns the status of `trial` followed by each flag that applies to it.
function formatStatusAndFlags(trial) {
  const flags = {
    winner: trial.trial === report.best_trial_number,
    front: trial.is_pareto_optimal,
    infeasible: trial.score !== null && !trial.feasible,
    "older code": trial.older_code,
  };
  return [formatStatus(trial), ...Object.keys(flags).filter((label) => flags[label])].join(", ");
}

function getSelectedTrials() {
  return uiState.selectedNumbers.map((number) => report.trialsByNumber.get(number)).filter(Boolean);
}

// Returns the color of `trial`, or undefined if it is not selected.
function getSelectionColor(trial) {
  return SELECTION_COLORS[uiState.selectedNumbers.indexOf(trial.trial) % SELECTION_COLORS.length];
}
