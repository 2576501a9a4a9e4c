// The figures of trials, which depend on the filter and the selection. dashboard.js describes figures and plots.
const MAX_LINES = 100;

// Returns a plot of the score, on `scoreAxis`, against `getX(trial)`.
function buildScorePlot(view, getX, xaxis, scoreAxis = view.scoreAxis) {
  const getPoint = (trial) => [getX(trial), scoreAxis.getPosition(trial.score)];
  const clippedCount = scoreAxis === view.scoreAxis ? view.clippedCount : 0;
  const notes = [
    clippedCount ? `${formatCount(clippedCount)} beyond the scale lie at its edge.` : "",
    formatDownsamplingNote(view.plottedTrials, view.matchingTrials, "trials"),
  ];
  return {
    getPoint,
    traces: createMarkerTraces(view, getPoint, (trial) => scoreAxis.isClipped(trial.score)),
    layout: { xaxis, yaxis: buildAxisLayout(scoreAxis, report.metric) },
    note: notes.join(" "),
  };
}

// Returns a plot of the score against time, with a step line through the best feasible score so far.
function buildHistoryPlot(view) {
  const plot = buildScorePlot(view, (trial) => trial.finished_at, { title: createAxisTitle("seconds") });
  const sign = report.direction === "minimize" ? 1 : -1;
  const feasibleTrials = view.matchingTrials.filter((trial) => trial.feasible);
  const incumbents = [];
  for (const trial of feasibleTrials.sort((left, right) => left.finished_at - right.finished_at)) {
    if (!incumbents.length || sign * trial.score < sign * incumbents.at(-1).score) incumbents.push(trial);
  }
  plot.traces.unshift(createStepTrace(incumbents.map(plot.getPoint)));
  return plot;
}

// Returns a plot of the score against the secondary metric `metricName`, with the Pareto front and its constraints.
function buildTradeoffPlot(view, metricName) {
  const metricAxis = createValueAxis(report.trials.map((trial) => trial.metrics[metricName]));
  const paretoTrials = view.matchingTrials.filter((trial) => trial.is_pareto_optimal);
  const isFrontClipped = paretoTrials.some((trial) => view.scoreAxis.isClipped(trial.score));
  const scoreAxis = isFrontClipped ? createValueAxis(view.matchingTrials.map((trial) => trial.score)) : view.scoreAxis;
  const getX = (trial) => metricAxis.getPosition(trial.metrics[metricName] ?? null);
  const plot = buildScorePlot(view, getX, buildAxisLayout(metricAxis, metricName), scoreAxis);
  if (Object.keys(report.objectives).length === 2 && metricName in report.objectives) {
    plot.traces.unshift(createStepTrace(paretoTrials.map(plot.getPoint)));
  }
  const constraints = report.metric_constraints.filter(({ metric }) => metric === metricName);
  plot.layout.shapes = constraints
    .filter(({ bound }) => !metricAxis.isClipped(bound))
    .map(({ bound }) => createVerticalLine(metricAxis.getPosition(bound), RED));
  plot.note += constraints.map(({ relation, bound }) => ` The cap is ${relation} ${formatValue(bound)}.`).join("");
  if (view.matchingTrials.some((trial) => !(metricName in trial.metrics))) {
    plot.note += " Trials without this metric lie at the right edge.";
  }
  return plot;
}

function createVerticalLine(x, color) {
  return { type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: { color, width: 1, dash: "dot" } };
}

// Returns a scatter plot of the first two parameters, which are the most important if importances are available.
function buildParameterPairPlot(view) {
  const [xAxis, yAxis] = [0, 1].map(createParameterAxis);
  const getPoint = (trial) => [xAxis.getPosition(trial), yAxis.getPosition(trial)];
  return {
    getPoint,
    traces: createMarkerTraces(view, getPoint),
    layout: {
      xaxis: buildAxisLayout(xAxis, report.parameters[0].name),
      yaxis: buildAxisLayout(yAxis, report.parameters[1].name),
    },
    note: formatDownsamplingNote(view.plottedTrials, view.matchingTrials, "trials"),
  };
}

// Returns a plot of the score against `report.parameters[index]`.
function buildSlicePlot(view, index) {
  const axis = createParameterAxis(index);
  const { scale } = report.parameters[index];
  const xaxis = buildAxisLayout(axis, scale && `${scale} scale`);
  return buildScorePlot({ ...view, ...view.smallFigureSample }, axis.getPosition, xaxis);
}

// Returns the traces that mark where each of `trials` was paused, was resumed or failed.
function createCurveEventTraces(trials, getPoints) {
  const findPoint = (trial, epoch) => getPoints(trial).findLast(([x]) => x <= epoch);
  const createTrace = (name, marker, getEpochs) => {
    const events = trials
      .flatMap((trial) => getEpochs(trial).map((epoch) => ({ trial, point: findPoint(trial, epoch) })))
      .filter(({ point }) => point);
    const customdata = events.map(({ trial }) => trial.trial);
    return { name, ...unzipPoints(events.map(({ point }) => point)), marker, mode: "markers", customdata };
  };
  const pauseMarker = { color: GRAY, size: 6, symbol: "square" };
  // An epoch of Infinity selects the last point of the curve.
  return [
    createTrace("paused", pauseMarker, (trial) => (trial.status === "stopped" ? [Infinity] : [])),
    createTrace("resumed", { color: BLUE, size: 7, symbol: "diamond" }, (trial) => trial.resumed_at),
    createTrace("failed", MARKER_STYLES.failed, (trial) => (trial.score === null ? [Infinity] : [])),
  ];
}

// Returns a plot of the learning curves of the selected trials and, unless `selectedOnly`, of the matching trials.
function buildLearningCurvePlot(view, selectedOnly) {
  const trialsWithCurves = (selectedOnly ? view.selectedTrials : view.matchingTrials).filter((trial) => trial.curve.length);
  const sampledTrials = selectedOnly ? [] : downsampleTrials(trialsWithCurves, MAX_LINES);
  const plottedTrials = [...sampledTrials, ...view.selectedTrials];
  const scores = plottedTrials.flatMap((trial) => trial.curve);
  const scoreAxis = createValueAxis(scores, report.direction);
  const getPoints = (trial) =>
    trial.curve.map((score, index) => [trial.curve_epochs[index] ?? index + 1, scoreAxis.getPosition(score)]);
  const createTrace = (predicate, ...style) => createLineTrace(sampledTrials.filter(predicate), getPoints, ...style);
  const opacity = view.selectedTrials.length ? 0.2 : 0.5;
  const traces = [
    createTrace((trial) => trial.status === "stopped", { color: GRAY, width: 1 }, "", opacity),
    createTrace((trial) => trial.status !== "stopped", { color: BLUE, width: 1 }, "", opacity),
    createTrace(isBestTrial, { color: ORANGE, width: 2 }, "winner"),
    ...createSelectionTraces(view, getPoints),
    ...createCurveEventTraces(plottedTrials, getPoints),
  ];
  const notes = [
    scores.some(scoreAxis.isClipped) ? "Values beyond the scale lie at its edge." : "",
    selectedOnly ? "" : formatDownsamplingNote(sampledTrials, trialsWithCurves, "curves"),
    plottedTrials.some((trial) => trial.curve_epochs.length) ? "Long curves are thinned." : "",
  ];
  const xTitle = trialsWithCurves.some((trial) => trial.epochs > 1) ? "epoch" : "reading";
  return {
    traces: traces.filter(hasPoints),
    layout: { xaxis: { title: createAxisTitle(xTitle) }, yaxis: buildAxisLayout(scoreAxis, report.metric) },
    note: notes.join(" "),
  };
}

// Returns a text trace with the tick labels of the parallel axes. `axisLayouts[index]` is drawn at x = index.
function createTickLabelTrace(axisLayouts) {
  return {
    mode: "text",
    hoverinfo: "skip",
    showlegend: false,
    textposition: "middle left",
    x: axisLayouts.flatMap(({ tickvals }, index) => tickvals.map(() => index - 0.03)),
    y: axisLayouts.flatMap(({ tickvals }) => tickvals),
    text: axisLayouts.flatMap(({ ticktext }) => ticktext),
  };
}

function buildParallelCoordinatesPlot(view) {
  const parameters = report.parameters.slice(0, MAX_PARAMETER_AXES);
  const axes = parameters.map((_, index) => createParameterAxis(index));
  const scoreLayout = view.scoreAxis.layout;
  const [minScore, maxScore] = scoreLayout.range;
  const normalizeScore = (position) => (position - minScore) / (maxScore - minScore);
  const getPoints = (trial) => [
    [0, normalizeScore(view.scoreAxis.getPosition(trial.score))],
    ...axes.map((axis, index) => [index + 1, axis.getPosition(trial)]),
  ];
  const trials = downsampleTrials(view.matchingTrials, MAX_LINES);
  const sliceByQuantile = (start, end) => trials.slice(Math.ceil(start * trials.length), Math.ceil(end * trials.length));
  const opacity = view.selectedTrials.length ? 0.4 : 1;
  const normalizedScoreLayout = { ...scoreLayout, tickvals: scoreLayout.tickvals.map(normalizeScore) };
  const axisNames = [report.metric, ...parameters.map(({ name }) => name)];
  return {
    traces: [
      createLineTrace(sliceByQuantile(0.4, 1), getPoints, { color: GRAY, width: 1 }, "the rest", 0.3 * opacity),
      createLineTrace(sliceByQuantile(0.1, 0.4), getPoints, { color: BLUE, width: 1 }, "good", 0.5 * opacity),
      createLineTrace(sliceByQuantile(0, 0.1), getPoints, { color: ORANGE, width: 1.5 }, "the best", 0.9 * opacity),
      ...createSelectionTraces(view, getPoints),
      createTickLabelTrace([normalizedScoreLayout, ...axes.map((axis) => axis.layout)]),
    ].filter(hasPoints),
    layout: {
      xaxis: {
        range: [-0.8, axes.length + 0.15],
        tickvals: axisNames.map((_, index) => index),
        ticktext: axisNames.map((name) => wrapLabel(name)),
        tickangle: 0,
        gridcolor: GRAY,
      },
      yaxis: { visible: false, range: [Math.min(...axes.map((axis) => axis.layout.range[0])), 1.07] },
    },
    note: formatDownsamplingNote(trials, view.matchingTrials, "lines"),
  };
}

// Returns the figures of each section, by section title. A falsy entry is a figure that does not apply to this run.
function createTrialFigures() {
  if (report.current_stages || !report.trials.some((trial) => trial.score !== null)) return {};
  const hasCurves = report.trials.some((trial) => trial.curve.length);
  const parameters = report.parameters.slice(0, MAX_PARAMETER_AXES);
  const hasMultipleParameters = parameters.length > 1;
  const isTruncated = parameters.length < report.parameters.length;
  const titleSuffix = isTruncated ? ` (${parameters.length} of ${report.parameters.length})` : "";
  return {
    "": [
      hasCurves && {
        title: "Their curves",
        isWide: true,
        minSelectedCount: 2,
        buildPlot: (view) => buildLearningCurvePlot(view, true),
      },
    ],
    "Trade-offs": report.secondary_metrics.map((name) => ({
      title: `${report.metric} against ${name}`,
      buildPlot: (view) => buildTradeoffPlot(view, name),
    })),
    "The search": [
      { title: "Best score against time", buildPlot: buildHistoryPlot },
      hasCurves && { title: "Learning curves", buildPlot: (view) => buildLearningCurvePlot(view, false) },
      hasMultipleParameters && { title: "Where the trials lie", buildPlot: buildParameterPairPlot },
      Object.keys(report.importance).length > 1 && createParameterImportanceFigure(),
    ],
    [`Score against each parameter${titleSuffix}`]: parameters.map(({ name }, index) => ({
      title: name,
      isSmall: true,
      buildPlot: (view) => buildSlicePlot(view, index),
    })),
    [`All parameters together${titleSuffix}`]: [
      hasMultipleParameters && {
        title: "Each line is a trial",
        isWide: true,
        minWidth: 110 * (parameters.length + 1),
        height: 380,
        buildPlot: buildParallelCoordinatesPlot,
      },
    ],
  };
}
