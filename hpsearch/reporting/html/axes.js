// Plotly axes and their labels. An axis has a Plotly `layout`, and `getPosition`, which maps a trial (on a parameter
// axis) or a value (on a value axis) to its coordinate.
const NOT_SET_POSITION = -0.2; // the coordinate of an inactive parameter; active ones are in [0, 1]
const MAX_LABEL_WIDTH = 14;

// Escapes `text`, because Plotly parses a subset of HTML in labels.
function escapeLabel(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// Escapes `text` and wraps it at `width` characters, after a separator where possible.
function wrapLabel(text, width = MAX_LABEL_WIDTH) {
  const lines = text.match(new RegExp(`.{1,${width}}$|.{4,${width - 1}}[_./ -]|.{1,${width}}`, "gsu")) ?? [];
  return lines.map(escapeLabel).join("<br>");
}

// Replaces the middle of each label over `maxLength` with an ellipsis. The limit grows until no two labels collide.
function truncateLabels(labels, maxLength = 2 * MAX_LABEL_WIDTH) {
  const halfLength = maxLength / 2;
  const truncatedLabels = labels.map((label) =>
    label.length > maxLength ? `${label.slice(0, halfLength - 1)}…${label.slice(-halfLength)}` : label,
  );
  return new Set(truncatedLabels).size < new Set(labels).size ? truncateLabels(labels, maxLength + 8) : truncatedLabels;
}

function createAxisTitle(text) {
  return { text, standoff: 6 };
}

function buildAxisLayout(axis, title) {
  return { ...axis.layout, title: createAxisTitle(wrapLabel(title, 40)) };
}

// Returns the axis of `report.parameters[index]`.
function createParameterAxis(index) {
  const isConditional = report.trials.some((trial) => trial.encoded_params[index] === null);
  const ticks = [...(isConditional ? [[NOT_SET_POSITION, NOT_SET_LABEL]] : []), ...report.parameters[index].ticks];
  return {
    getPosition: (trial) => trial.encoded_params[index] ?? NOT_SET_POSITION,
    layout: {
      range: [isConditional ? NOT_SET_POSITION - 0.08 : -0.05, 1.05],
      tickvals: ticks.map(([position]) => position),
      ticktext: truncateLabels(ticks.map(([, label]) => label)).map((label) => wrapLabel(label)),
    },
  };
}

// Returns evenly spaced round values that start at or after `low` and cover the range up to `high`.
function computeLinearTicks(low, high) {
  const powerOfTen = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 5, 10].map((mantissa) => mantissa * powerOfTen).find((size) => size >= (high - low) / 5);
  return Array.from({ length: 7 }, (_, index) => Number(((Math.ceil(low / step) + index) * step).toPrecision(14)));
}

// Returns round values that cover the range from 10 ** `logLow` to 10 ** `logHigh`.
function computeLogTicks(logLow, logHigh) {
  const decadeCount = Math.ceil(logHigh) - Math.floor(logLow) + 1;
  const mantissas = logHigh - logLow < 2.6 ? [1, 2, 5] : [1];
  const exponents = Array.from({ length: decadeCount }, (_, index) => Math.floor(logLow) + index);
  const values = exponents.flatMap((exponent) => mantissas.map((mantissa) => Number(`${mantissa}e${exponent}`)));
  return values.filter((_, index) => index % Math.ceil(decadeCount / 7) === 0);
}

// Returns the transformed range of a value axis. With a `direction`, it excludes outliers among the worst 10%.
function computeAxisRange(getQuantile, transform, direction) {
  const [low, high] = [transform(getQuantile(0)), transform(getQuantile(1))];
  const inlierSpan = direction === "maximize" ? high - transform(getQuantile(0.1)) : transform(getQuantile(0.9)) - low;
  const hasOutliers = direction && inlierSpan > 0 && high - low > 2 * inlierSpan;
  if (!hasOutliers) return [low, high];
  return direction === "maximize" ? [high - 1.5 * inlierSpan, high] : [low, low + 1.5 * inlierSpan];
}

// Returns an axis for `values`, logarithmic if they span a large ratio. `direction` ("minimize" or "maximize") is
// optional. Out-of-range values are clamped to the ends of the axis, and null is positioned at the worse end.
function createValueAxis(values, direction) {
  const sortedValues = Float64Array.from(values.filter(Number.isFinite)).sort();
  const getQuantile = (fraction) => sortedValues[Math.round(fraction * (sortedValues.length - 1))] ?? 0;
  const minLogRatio = direction ? 4 : 20;
  const isLog = direction !== "maximize" && getQuantile(0) > 0 && getQuantile(0.9) > minLogRatio * getQuantile(0);
  const transform = isLog ? Math.log10 : (value) => value;
  const [low, high] = computeAxisRange(getQuantile, transform, direction);
  const padding = (high - low || Math.abs(high) || 1) * 0.06;
  const [min, max] = [low - padding, high + padding];
  const isInRange = (value) => min <= transform(value) && transform(value) <= max;
  const ticks = (isLog ? computeLogTicks : computeLinearTicks)(min, max).filter(isInRange);
  return {
    isClipped: (value) => value !== null && !isInRange(value),
    getPosition(value) {
      if (value === null) return direction === "maximize" ? min : max;
      return Math.min(max, Math.max(min, isLog && value <= 0 ? min : transform(value)));
    },
    layout: {
      range: [min - padding / 2, max + padding / 2],
      tickvals: ticks.map(transform),
      ticktext: formatDistinctValues(ticks, 3),
    },
  };
}
