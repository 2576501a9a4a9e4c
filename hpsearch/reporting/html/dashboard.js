// Lays out the figures and renders the stale ones: immediately if they are in the viewport, and otherwise when idle.
//
// A figure has a `title` and `buildPlot(view)`, and optionally `isSmall`, `isWide`, `height`, `minWidth`,
// `minSelectedCount`, and `isStatic` if it does not depend on the view. `buildPlot` returns a plot: Plotly's `traces`
// and `layout`, a `note`, and, if it supports box selection, `getPoint`, which maps a trial to its [x, y] coordinates.
const IDLE_DELAY_MS = 250;
const RENDER_BUDGET_MS = 150;
const MAX_POINTS = 500;
const MAX_SMALL_FIGURE_POINTS = 200; // up to nine small figures are visible at once
const DIMMED_POINT_FRACTION = 0.2; // the limit on additional points for non-matching trials, relative to the above

let figures = [];
let currentView; // the trials to plot, as derived from the filter and the selection
let renderTimer;

// Creates the figures of `report`. Existing elements are reused, so that a reload does not shift the layout.
function layOutFigures() {
  const sections = Object.entries({ ...createTrialFigures(), ...createModelFigures() })
    .map(([title, entries]) => ({ title, sectionFigures: entries.filter(Boolean) }))
    .filter(({ sectionFigures }) => sectionFigures.length);
  const previousFigures = new Map(figures.map((figure) => [figure.key, figure]));
  const previousKeys = [...previousFigures.keys()].join("\n");
  figures = sections.flatMap(({ title, sectionFigures }) =>
    sectionFigures.map((figure) => Object.assign(figure, { key: `${title}: ${figure.title}`, isStale: true })),
  );
  for (const figure of figures) {
    figure.container = previousFigures.get(figure.key)?.container ?? createFigureContainer(figure);
    figure.plotElement = figure.container.querySelector(".plot");
    previousFigures.delete(figure.key);
  }
  for (const removedFigure of previousFigures.values()) Plotly.purge(removedFigure.plotElement);
  if (figures.map((figure) => figure.key).join("\n") !== previousKeys) {
    getElement("dashboard").replaceChildren(...sections.flatMap(createSectionElements));
  }
}

function createSectionElements({ title, sectionFigures }) {
  const grid = createElement("div", "", sectionFigures[0].isSmall ? "figures small" : "figures");
  grid.append(...sectionFigures.map((figure) => figure.container));
  return title ? [createElement("h2", title), grid] : [grid];
}

function createFigureContainer(figure) {
  const plotElement = createElement("div", "", "plot");
  plotElement.style.height = `${figure.height ?? (figure.isSmall ? 240 : 320)}px`;
  plotElement.style.minWidth = `${figure.minWidth ?? 0}px`;
  const scrollArea = createElement("div", "", "scroll-x");
  scrollArea.append(plotElement);
  const container = createElement("figure", "", figure.isWide ? "wide" : "");
  container.append(createElement("figcaption", figure.title), scrollArea, createElement("p", "", "muted"));
  return container;
}

// Rebuilds `currentView` for `matchingTrials`, and marks every figure that depends on it as stale.
function applyFilterToFigures(matchingTrials) {
  const matchingSet = new Set(matchingTrials);
  const excludedTrials = report.trials.filter((trial) => !matchingSet.has(trial));
  const sampleTrials = (maxCount) => ({
    plottedTrials: downsampleTrials(matchingTrials, maxCount),
    dimmedTrials: downsampleTrials(excludedTrials, DIMMED_POINT_FRACTION * maxCount),
  });
  const axisTrials = matchingTrials.some((trial) => trial.score !== null) ? matchingTrials : report.trials;
  const scoreAxis = createValueAxis(axisTrials.map((trial) => trial.score), report.direction);
  currentView = {
    matchingTrials,
    ...sampleTrials(MAX_POINTS),
    smallFigureSample: sampleTrials(MAX_SMALL_FIGURE_POINTS),
    scoreAxis,
    clippedCount: matchingTrials.filter((trial) => scoreAxis.isClipped(trial.score)).length,
  };
  for (const figure of figures) figure.isStale ||= !figure.isStatic;
  applySelectionToFigures();
}

// Scatter plots show the selection as overlay elements, so that a change of selection does not render them again.
function applySelectionToFigures() {
  currentView.selectedTrials = getSelectedTrials();
  for (const figure of figures) {
    figure.container.hidden = currentView.selectedTrials.length < (figure.minSelectedCount ?? 0);
    figure.isStale ||= !figure.isStatic && !figure.getPoint;
  }
  figures.filter((figure) => !figure.isStale).forEach(renderSelectionMarkers);
  scheduleRender();
}

function renderSelectionMarkers({ plotElement, getPoint }) {
  for (const marker of plotElement.querySelectorAll(".selection-marker")) marker.remove();
  if (!getPoint) return;
  const plotArea = plotElement.querySelector(".nsewdrag");
  const getAxisFraction = (value, { range: [low, high] }) => (value - low) / (high - low);
  for (const trial of currentView.selectedTrials) {
    const [x, y] = getPoint(trial);
    const { xaxis, yaxis } = plotElement.layout;
    Object.assign(plotElement.appendChild(createElement("div", "", "selection-marker")).style, {
      left: `${plotArea.x.baseVal.value + plotArea.width.baseVal.value * getAxisFraction(x, xaxis)}px`,
      top: `${plotArea.y.baseVal.value + plotArea.height.baseVal.value * (1 - getAxisFraction(y, yaxis))}px`,
      borderColor: getSelectionColor(trial),
    });
  }
}

function isInViewport({ container }) {
  const { top, bottom } = container.getBoundingClientRect();
  return bottom > 0 && top < window.innerHeight;
}

// Schedules the next batch of stale figures. A batch starts no figure after RENDER_BUDGET_MS, so that the page stays
// responsive. Off-screen figures are rendered one per batch, after `idleDelayMs`. Tests poll the data-stale attribute.
function scheduleRender(idleDelayMs = IDLE_DELAY_MS) {
  clearTimeout(renderTimer);
  const staleFigures = figures.filter((figure) => figure.isStale && !figure.container.hidden);
  const visibleFigures = staleFigures.filter(isInViewport);
  const hasVisibleFigures = visibleFigures.length > 0;
  getElement("dashboard").dataset.stale = hasVisibleFigures ? "visible" : staleFigures.length ? "offscreen" : "none";
  if (!staleFigures.length) return;
  const renderBatch = () => {
    const startTime = performance.now();
    for (const figure of hasVisibleFigures ? visibleFigures : [staleFigures[0]]) {
      if (performance.now() - startTime < RENDER_BUDGET_MS) renderFigure(figure);
    }
    scheduleRender(hasVisibleFigures ? idleDelayMs : 0);
  };
  renderTimer = setTimeout(renderBatch, hasVisibleFigures ? 0 : idleDelayMs);
}

function invalidateAllFigures() {
  for (const figure of figures) figure.isStale = true;
  scheduleRender();
}

function renderFigure(figure) {
  const plot = figure.buildPlot(currentView);
  const { plotElement } = figure;
  const isFirstRender = !plotElement.on; // Plotly adds this method
  Object.assign(figure, { isStale: false, getPoint: plot.getPoint });
  figure.container.lastChild.textContent = plot.note;
  // The listeners outlive `figure` when the report is reloaded, so they find the current one through the element.
  plotElement.figure = figure;
  Plotly.react(
    plotElement,
    plot.traces.map((trace) => ({ hoverinfo: "none", ...trace })),
    buildPlotlyLayout(figure, plot),
    { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false, typesetMath: false },
  ).then(() => renderSelectionMarkers(figure));
  if (isFirstRender) addPlotListeners(plotElement);
}

function buildPlotlyLayout(figure, { traces, layout, getPoint }) {
  // On a touch screen, dragging must scroll the page rather than select a box.
  const allowsBoxSelection = getPoint && matchMedia("(pointer: fine)").matches;
  const axisDefaults = {
    automargin: !figure.isSmall,
    zeroline: false,
    gridcolor: getCssVariable("--card"),
    linecolor: GRAY,
    fixedrange: !allowsBoxSelection,
  };
  const hasLegend = traces.some((trace) => trace.name);
  return {
    ...layout,
    xaxis: { ...axisDefaults, ...layout.xaxis },
    yaxis: { ...axisDefaults, ...layout.yaxis },
    width: figure.plotElement.clientWidth,
    height: figure.plotElement.clientHeight,
    margin: figure.isSmall ? estimateMargins(layout) : { l: 8, r: 10, t: hasLegend ? 30 : 6, b: 8 },
    font: { color: getCssVariable("--text"), family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: !figure.isSmall,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hovermode: "closest",
    dragmode: allowsBoxSelection && "select",
    selections: [],
  };
}

// Estimates the margins from the tick labels, because Plotly's automargin renders every point a second time.
function estimateMargins({ xaxis, yaxis }) {
  const splitLines = (label) => label.split("<br>");
  const getMaxLineLength = (labels) => Math.max(1, ...labels.flatMap(splitLines).map((line) => line.length));
  const xLabelLength = getMaxLineLength(xaxis.ticktext);
  const areLabelsRotated = 7.5 * xLabelLength * xaxis.ticktext.length > 280; // Plotly rotates labels that overlap
  const maxLineCount = Math.max(...xaxis.ticktext.map((label) => splitLines(label).length));
  const xLabelHeight = areLabelsRotated ? 20 + 7 * xLabelLength : 15 * maxLineCount;
  return { l: 28 + 7.5 * getMaxLineLength(yaxis.ticktext), r: 16, t: 6, b: 28 + xLabelHeight };
}

function addPlotListeners(plotElement) {
  const findTrial = ({ points: [point] }) => report.trialsByNumber.get(point.customdata);
  plotElement.on("plotly_hover", (hover) => {
    const trial = findTrial(hover);
    const lines = trial ? buildTooltipLines(trial) : hover.points[0].customdata?.split("\n");
    if (lines) showTooltip(lines, hover.event);
  });
  plotElement.on("plotly_unhover", hideTooltip);
  plotElement.on("plotly_click", (click) => {
    const trial = findTrial(click);
    if (trial) toggleSelection(trial.trial);
  });
  plotElement.on("plotly_selected", (selection) => {
    if (selection?.range) applyBoxFilter(plotElement.figure, selection.range);
  });
}

// Restricts the matching trials, including those that downsampling omitted from the plot, to the ranges of `box`.
function applyBoxFilter({ title, getPoint }, box) {
  const isInRange = (value, [start, end]) => Math.min(start, end) <= value && value <= Math.max(start, end);
  const isInBox = ([x, y]) => isInRange(x, box.x) && isInRange(y, box.y);
  const trials = currentView.matchingTrials.filter((trial) => isInBox(getPoint(trial)));
  updateUiState({ boxFilter: { figureTitle: title, trialNumbers: new Set(trials.map((trial) => trial.trial)) } });
}
