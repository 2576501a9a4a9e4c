// Builds Plotly traces from trials. The customdata of each point is the number of its trial.

// These colors are legible on both the light and the dark background.
const BLUE = "#3b82d6";
const GRAY = "#8b93a1";
const ORANGE = "#e8890c";
const RED = "#e5484d";
// The keys are legend labels, in drawing order.
const MARKER_STYLES = {
  paused: { color: GRAY + "cc", size: 7 },
  complete: { color: BLUE + "c0", size: 7 },
  resumed: { color: BLUE, size: 8, symbol: "diamond" },
  infeasible: { color: RED, size: 7, symbol: "circle-open" },
  failed: { color: RED, size: 7, symbol: "x" },
  "off the scale": { color: GRAY, size: 9, symbol: "triangle-up" },
  front: { color: ORANGE, size: 9 },
};
const MAX_PARAMETER_AXES = 24;
// Plotly detects hovering only at the vertices of a line, so short lines are interpolated to at least this many.
const MIN_LINE_VERTICES = 30;

const hasPoints = (trace) => trace.x.length > 0;
const isBestTrial = (trial) => trial.trial === report.best_trial_number;

// Converts an array of [x, y] pairs to the x and y arrays of a trace.
function unzipPoints(points) {
  return { x: points.map(([x]) => x), y: points.map(([, y]) => y) };
}

// Returns about `maxCount` of `trials`, which are in rank order: the best ones, the Pareto front, and an evenly spaced
// sample of the rest that includes the worst.
function downsampleTrials(trials, maxCount) {
  if (trials.length <= maxCount) return trials;
  const topCount = Math.floor(maxCount / 4);
  const stride = Math.ceil((trials.length - topCount) / (maxCount - topCount));
  const paretoTrials = new Set(trials.filter((trial) => trial.is_pareto_optimal).slice(0, maxCount));
  return trials.filter(
    (trial, index) => index < topCount || (trials.length - 1 - index) % stride === 0 || paretoTrials.has(trial),
  );
}

function formatDownsamplingNote(plottedTrials, allTrials, noun) {
  if (plottedTrials.length >= allTrials.length) return "";
  const counts = `${formatCount(plottedTrials.length)} of ${formatCount(allTrials.length)}`;
  return `${counts} ${noun} are drawn: the best, and a spread. Filter to see others.`;
}

// Returns the key of `trial` in MARKER_STYLES.
function getMarkerCategory(trial, isClipped) {
  if (trial.score === null) return "failed";
  if (isClipped) return "off the scale";
  if (!trial.feasible) return "infeasible";
  if (trial.is_pareto_optimal) return "front";
  if (trial.status === "stopped") return "paused";
  return trial.resumed_at.length ? "resumed" : "complete";
}

function getMarkerStyle(category) {
  const pointsDown = category === "off the scale" && report.direction === "maximize";
  return { ...MARKER_STYLES[category], ...(pointsDown && { symbol: "triangle-down" }) };
}

// Returns the scatter traces of the trials in `view`. `getPoint` maps a trial to its [x, y] coordinates.
function createMarkerTraces(view, getPoint, isTrialClipped = () => false) {
  const createTrace = (trials, name, marker) => ({
    name,
    ...unzipPoints(trials.map(getPoint)),
    marker,
    mode: "markers",
    customdata: trials.map((trial) => trial.trial),
    showlegend: Boolean(name),
  });
  const categoryTraces = Object.keys(MARKER_STYLES).map((category) => {
    const trials = view.plottedTrials.filter((trial) => getMarkerCategory(trial, isTrialClipped(trial)) === category);
    return createTrace(trials, category, getMarkerStyle(category));
  });
  return [
    createTrace(view.dimmedTrials, "", { color: GRAY + "38", size: 5 }),
    ...categoryTraces,
    createTrace(view.plottedTrials.filter(isBestTrial), "winner", { color: ORANGE, size: 14, symbol: "star" }),
  ].filter(hasPoints);
}

function createStepTrace(points) {
  const line = { color: ORANGE, width: 1.5, shape: "hv" };
  return { ...unzipPoints(points), mode: "lines", line, hoverinfo: "skip", showlegend: false };
}

// Returns one trace with a line for each of `trials`, separated by nulls. `getPoints` maps a trial to [x, y] pairs.
function createLineTrace(trials, getPoints, line, name = "", opacity = 1) {
  const trace = { name, x: [], y: [], customdata: [], mode: "lines", line, opacity, showlegend: Boolean(name) };
  const appendVertex = (x, y, trialNumber) => {
    trace.x.push(x);
    trace.y.push(y);
    trace.customdata.push(trialNumber);
  };
  for (const trial of trials) {
    const points = getPoints(trial);
    const minStepCount = points.length < MAX_PARAMETER_AXES + 2 ? 4 : 1;
    const stepCount = Math.max(Math.ceil(MIN_LINE_VERTICES / points.length), minStepCount);
    points.forEach(([x, y], index) => {
      appendVertex(x, y, trial.trial);
      if (index + 1 === points.length) return;
      const [nextX, nextY] = points[index + 1];
      for (let step = 1; step < stepCount; step++) {
        appendVertex(x + ((nextX - x) * step) / stepCount, y + ((nextY - y) * step) / stepCount, trial.trial);
      }
    });
    appendVertex(null, null, null);
  }
  return trace;
}

function createSelectionTraces(view, getPoints) {
  return view.selectedTrials.map((trial) =>
    createLineTrace([trial], getPoints, { color: getSelectionColor(trial), width: 3 }, `trial ${trial.trial}`),
  );
}
