// The static figures, which depend on neither the filter nor the selection: importances, the evaluation of the final
// model, and babysit stages. The customdata of each point is the text of its tooltip.
const MAX_BARS = 20;
const MAX_CONFUSION_MATRIX_CLASSES = 30;

const listIndexes = (items) => items.map((_, index) => index);

// Returns a bar chart of the largest of `valuesByName`. `formatTooltip` takes a name, and `errorsByName` is optional.
function createBarFigure(title, valuesByName, xaxis, formatTooltip, errorsByName) {
  const names = Object.keys(valuesByName).sort((left, right) => valuesByName[right] - valuesByName[left]);
  const topNames = names.slice(0, MAX_BARS);
  const labels = truncateLabels(topNames, 44).map((label) => wrapLabel(label, 22));
  const maxLineCount = Math.max(1, ...labels.map((label) => label.split("<br>").length));
  const buildPlot = () => ({
    traces: [
      {
        type: "bar",
        orientation: "h",
        x: topNames.map((name) => valuesByName[name]),
        y: listIndexes(topNames),
        customdata: topNames.map((name) => `${name}: ${formatTooltip(name)}`),
        error_x: errorsByName && { array: topNames.map((name) => errorsByName[name]), color: GRAY, thickness: 1 },
        marker: { color: BLUE },
        showlegend: false,
      },
    ],
    layout: {
      xaxis,
      yaxis: { autorange: "reversed", tickvals: listIndexes(topNames), ticktext: labels, showgrid: false },
    },
    note: topNames.length < names.length ? `The top ${topNames.length} of ${formatCount(names.length)}.` : "",
  });
  return { title, isStatic: true, height: Math.max(200, 80 + topNames.length * (6 + 15 * maxLineCount)), buildPlot };
}

function createParameterImportanceFigure() {
  const { importance, importance_uncertainty: uncertainty } = report;
  const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
  const formatTooltip = (name) => `${formatPercent(importance[name])} ±${formatPercent(uncertainty[name])}`;
  const xaxis = { title: createAxisTitle("share of the score's variation"), tickformat: ".0%", range: [0, 1.02] };
  return createBarFigure("Importance, over all trials", importance, xaxis, formatTooltip, uncertainty);
}

function createFeatureImportanceFigure() {
  const xaxis = { title: createAxisTitle(`rise in ${report.feature_importance_metric} when shuffled`) };
  const formatTooltip = (name) => formatValue(report.feature_importances[name], 3);
  return createBarFigure("Which columns matter", report.feature_importances, xaxis, formatTooltip);
}

// Returns a heatmap of the confusion matrix, limited to the classes with the most misclassified rows.
function createConfusionMatrixFigure() {
  const { classes, counts } = report.confusion_matrix;
  const rowTotals = counts.map((row) => row.reduce((sum, count) => sum + count));
  const countErrors = (index) => rowTotals[index] - counts[index][index];
  const classIndexes = listIndexes(classes)
    .sort((left, right) => countErrors(right) - countErrors(left))
    .slice(0, MAX_CONFUSION_MATRIX_CLASSES)
    .sort((left, right) => left - right);
  const classCount = classIndexes.length;
  const isTruncated = classCount < classes.length;
  const mapCells = (getCell) => classIndexes.map((row) => classIndexes.map((column) => getCell(row, column)));
  const labels = truncateLabels(classIndexes.map((index) => classes[index]), 20).map(escapeLabel);
  const axis = { tickvals: listIndexes(classIndexes), ticktext: labels, showgrid: false };
  const buildPlot = () => ({
    traces: [
      {
        type: "heatmap",
        z: mapCells((row, column) => Math.sqrt(counts[row][column] / (rowTotals[row] || 1))),
        text: mapCells((row, column) => (counts[row][column] ? String(counts[row][column]) : "")),
        customdata: mapCells((row, column) => `${counts[row][column]} of ${classes[row]} taken for ${classes[column]}`),
        texttemplate: "%{text}",
        textfont: { size: 12, color: getCssVariable("--text") },
        colorscale: [[0, "rgba(59,130,214,0)"], [1, "rgba(59,130,214,0.7)"]],
        zmin: 0,
        zmax: 1,
        showscale: false,
      },
    ],
    layout: {
      xaxis: { ...axis, title: { text: "predicted" } },
      yaxis: { ...axis, title: { text: "true" }, autorange: "reversed" },
    },
    note: isTruncated ? `The ${classCount} of ${formatCount(classes.length)} classes with most errors.` : "",
  });
  const isWide = classCount > 8;
  const minWidth = isWide ? 120 + 34 * classCount : 0;
  return { title: "Confusion matrix", isStatic: true, isWide, minWidth, height: 180 + 22 * classCount, buildPlot };
}

// Returns the predicted-versus-true figure and the residual figure, each with the reference line of a perfect model.
function createRegressionFigures() {
  const samples = report.prediction_samples;
  const { x: targets, y: predictions } = unzipPoints(samples);
  const residuals = samples.map(([target, prediction]) => target - prediction);
  const customdata = samples.map(
    ([target, prediction]) => `true ${formatValue(target)}, predicted ${formatValue(prediction)}`,
  );
  const isDownsampled = samples.length < report.test_row_count;
  const note = isDownsampled ? `${samples.length} of ${formatCount(report.test_row_count)} test rows are drawn.` : "";
  const predictionRange = [Math.min(...predictions), Math.max(...predictions)];
  const referenceStyle = { mode: "lines", line: { color: GRAY, width: 1 }, hoverinfo: "skip", showlegend: false };
  const createFigure = (title, xTitle, yTitle, x, y, referenceY) => ({
    title,
    isStatic: true,
    buildPlot: () => ({
      traces: [
        { x: predictionRange, y: referenceY, ...referenceStyle },
        { x, y, customdata, mode: "markers", marker: { color: BLUE, size: 5, opacity: 0.5 }, showlegend: false },
      ],
      layout: { xaxis: { title: { text: xTitle } }, yaxis: { title: { text: yTitle } } },
      note,
    }),
  });
  return [
    createFigure("Predicted against true", "true", "predicted", targets, predictions, predictionRange),
    createFigure("Residuals", "predicted", "true − predicted", predictions, residuals, [0, 0]),
  ];
}

function formatStageTooltip(stage) {
  return [
    `Stage ${stage.stage} (${stage.why})${report.rolled_back_stages.includes(stage) ? ", rolled back" : ""}`,
    ...(stage.curve.length ? [] : ["It diverged."]),
    ...Object.entries(stage.changes).map(([name, value]) => `${name} = ${formatValue(value)}`),
  ].join("\n");
}

// Returns one trace with the [x, y] pairs of `getPoints(stage)` for each of `stages`, separated by nulls.
function createStageTrace(name, stages, style, getPoints) {
  const vertices = stages.flatMap((stage) => [
    ...getPoints(stage).map(([x, y]) => [x, y, formatStageTooltip(stage)]),
    [null, null, null],
  ]);
  return { name, ...unzipPoints(vertices), customdata: vertices.map(([, , tooltip]) => tooltip), ...style };
}

// Returns a plot of the stage tree of a babysit run, in which each stage continues from its parent's last epoch.
function buildStagePlot() {
  const { current_stages: currentStages, rolled_back_stages: rolledBackStages } = report;
  const stages = [...currentStages, ...rolledBackStages];
  const stagesByNumber = new Map(stages.map((stage) => [stage.stage, stage]));
  const trainLosses = report.metric.endsWith("loss") ? currentStages.flatMap((stage) => stage.train_curve) : [];
  const values = [...stages.flatMap((stage) => stage.curve), ...trainLosses];
  const axis = createValueAxis(values, report.direction);
  const getPoints = (stage) => stage.curve.map((value, index) => [stage.first_epoch + index, axis.getPosition(value)]);
  const getConnectedPoints = (stage) => [
    ...(stage.parent ? getPoints(stagesByNumber.get(stage.parent)).slice(-1) : []),
    ...getPoints(stage),
  ];
  const createLineStyle = (color, width) => ({
    mode: "lines+markers",
    line: { color, width },
    marker: { color, size: 2 * width + 1 },
  });
  const trainPoints = trainLosses.map((loss, index) => [index + 1, axis.getPosition(loss)]);
  const traces = [
    createStageTrace("rolled back", rolledBackStages, { ...createLineStyle(GRAY, 1), opacity: 0.6 }, getConnectedPoints),
    { name: "train_loss", ...unzipPoints(trainPoints), ...createLineStyle(BLUE, 1), hoverinfo: "skip" },
    createStageTrace("kept", currentStages, createLineStyle(ORANGE, 2), getConnectedPoints),
    createStageTrace(
      "settings changed",
      currentStages.filter((stage) => Object.keys(stage.changes).length),
      { mode: "markers", marker: { color: ORANGE, size: 11, symbol: "diamond" } },
      (stage) => getPoints(stage).slice(0, 1),
    ),
    createStageTrace(
      "diverged",
      stages.filter((stage) => !stage.curve.length),
      { mode: "markers", marker: MARKER_STYLES.failed },
      (stage) => [[stage.first_epoch, axis.getPosition(null)]],
    ),
  ];
  const clippingNote = values.some(axis.isClipped) ? " Values beyond the scale lie at its edge." : "";
  return {
    traces: traces.filter(hasPoints),
    layout: { xaxis: { title: { text: "epoch" } }, yaxis: buildAxisLayout(axis, report.metric) },
    note: `${rolledBackStages.length} of ${stages.length} stages were rolled back.${clippingNote}`,
  };
}

// Returns the figures of each section, by section title. A falsy entry is a figure that does not apply to this run.
function createModelFigures() {
  const stageFigure = { title: "The whole course", isWide: true, isStatic: true, height: 400, buildPlot: buildStagePlot };
  return {
    Training: [report.current_stages && stageFigure],
    "The final model": [
      report.confusion_matrix && createConfusionMatrixFigure(),
      ...(report.prediction_samples.length ? createRegressionFigures() : []),
      report.feature_importances && createFeatureImportanceFigure(),
    ],
  };
}
