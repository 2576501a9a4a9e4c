// Parses and applies the trial filter. A filter is a conjunction of terms. Each term is either a comparison, such as
// layers>=4 or kernel!=poly, or a substring to search for in all cells.
const ORDERING_OPERATORS = {
  "<": (left, right) => left < right,
  "<=": (left, right) => left <= right,
  ">": (left, right) => left > right,
  ">=": (left, right) => left >= right,
};
// The groups are: quoted name, name, operator, quoted operand, operand, quoted substring, and bare word.
const TERM_PATTERN =
  /(?:"([^"]*)"|([^\s<>=!]+))\s*(<=|>=|==|!=|<>|=|<|>)\s*(?:"([^"]*)"|(not set|[^\s<>=]+))|"([^"]*)"|(\S+)/gi;

// Returns the table column whose title or alias is `name`, preferring a case-sensitive match. Throws if there is none.
function findColumn(name) {
  const listNames = (column) => [column.title, column.alias ?? column.title];
  const lowercaseName = name.toLowerCase();
  const match =
    report.tableColumns.findLast((column) => listNames(column).includes(name)) ??
    report.tableColumns.find((column) => listNames(column).some((title) => title.toLowerCase() === lowercaseName));
  if (!match) throw new Error(`there is no column ${name}`);
  return match;
}

const parseNumber = (text) => (text.trim() ? Number(text) : NaN);

function createOrderingPredicate(columnName, operator, operand) {
  const column = findColumn(columnName);
  const bound = parseNumber(operand);
  const hasNumber = (trial) => typeof column.getValue(trial) === "number";
  if (Number.isNaN(bound)) throw new Error(`${operand} is not a number`);
  if (!report.trials.some(hasNumber)) throw new Error(`${columnName} holds no numbers`);
  return (trial) => hasNumber(trial) && ORDERING_OPERATORS[operator](column.getValue(trial), bound);
}

// A numeric `operand` also matches values that the table rounds to it, unless some trial has exactly that value.
function createEqualityPredicate(columnName, operator, operand) {
  const column = findColumn(columnName);
  const number = parseNumber(operand);
  const hasExactMatch = report.trials.some((trial) => column.getValue(trial) === number);
  const digits = Math.max(5, operand.replace(/e.*|\D/gi, "").replace(/^0+/, "").length);
  const equalsOperand = (value) => {
    if (typeof value === "number") {
      return value === number || (!hasExactMatch && Number(formatValue(value, digits)) === number);
    }
    return (value === undefined ? NOT_SET_LABEL : formatValue(value)).toLowerCase() === operand.toLowerCase();
  };
  return (trial) => equalsOperand(column.getValue(trial)) === operator.startsWith("=");
}

function createSubstringPredicate(substring) {
  const lowercaseSubstring = substring.toLowerCase();
  return (trial) => {
    trial.cachedCells ??= report.tableColumns.map(
      (column) => column.formatCell?.(trial) ?? formatValue(column.getValue(trial)),
    );
    return trial.cachedCells.some((cell) => cell.toLowerCase().includes(lowercaseSubstring));
  };
}

// Returns one predicate for each term of `filterText`. Throws if a term is invalid.
function parseFilter(filterText) {
  const normalizedText = filterText.replace(/[“”]/g, '"').replace(/≤/g, "<=").replace(/≥/g, ">=").replace(/≠/g, "!=");
  return [...normalizedText.matchAll(TERM_PATTERN)].flatMap((match) => {
    const [, quotedName, name, operator, quotedOperand, operand, quotedSubstring, word] = match;
    if (operator) {
      const createPredicate = operator in ORDERING_OPERATORS ? createOrderingPredicate : createEqualityPredicate;
      return createPredicate(quotedName ?? name, operator, quotedOperand ?? operand.replace(/[,;]$/, ""));
    }
    if (/^(and|&&?|,)$/i.test(word)) return [];
    if (/^(or|\|\|?)$/i.test(word)) throw new Error("all terms must hold, so there is no 'or'");
    if (/[<>=]/.test(word ?? "")) throw new Error(`${word} is no comparison such as layers>=4. Put text in "quotes"`);
    return createSubstringPredicate(quotedSubstring ?? word);
  });
}

// Returns the trials that match the text filter and the box filter. An invalid text filter is ignored, and
// `errorMessage` gives the reason.
function filterTrials() {
  let predicates = [];
  let errorMessage = "";
  try {
    predicates = parseFilter(uiState.filterText);
  } catch (error) {
    errorMessage = `Filter not understood: ${error.message}.`;
  }
  if (uiState.boxFilter) predicates.push((trial) => uiState.boxFilter.trialNumbers.has(trial.trial));
  const matchingTrials = report.trials.filter((trial) => predicates.every((predicate) => predicate(trial)));
  return { matchingTrials, errorMessage };
}
