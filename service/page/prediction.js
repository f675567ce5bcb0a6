// The form that asks a fitted model about new rows.
import { post } from "./api.js";
import { element, hint, table, warnings, whileBusy } from "./dom.js";
import { isLongInteger, parseExactly } from "./numbers.js";
import { inPageWords } from "./messages.js";
import { estimate, levelText, percent, range } from "./words.js";

/** The columns that the model reads and does not observe. */
export function predictors(model, columns, observed) {
  const words = [...model.join("\n").matchAll(/`([^`]+)`|#.*|"[^"\n]*"|([\p{L}_][\p{L}\p{N}_]*)/gu)];
  const named = new Set(words.map((match) => match[1] ?? match[2]));
  return columns.filter(({ name, constant }) => named.has(name) && !constant && !observed.includes(name));
}

function parsed(cell, { name, type }) {
  if (type === "text") return cell;
  if (/^(true|false)$/i.test(cell)) return /true/i.test(cell);
  if (isLongInteger(cell)) return parseExactly(cell);
  if (Number.isFinite(Number(cell))) return Number(cell);
  throw new Error(`"${cell}" is not a number. For \`${name}\`, write numbers such as 1.5; 2; 10.`);
}

/** Semicolons part the values, unless they are in double quotes or in a label that the fit knows. */
function cellsIn(written, fitted) {
  if (written.includes(";") && fitted.some((name) => name.endsWith(`[${written.trim()}]`))) return [written.trim()];
  const cells = written.match(/\s*"[^"]*"\s*(?=;|$)|[^;]+/g) ?? [];
  return cells.map((cell) => cell.trim().replace(/^"(.*)"$/s, "$1")).filter(Boolean);
}

function newRows(columns, fields, fitted, rows) {
  const all = columns.map((column, at) => [column, cellsIn(fields[at].value, fitted).map((cell) => parsed(cell, column))]);
  // In JSON, a list of another length than the observations is not a column of their rows, and may stay as it is.
  const blank = all.findIndex(([{ length }, values]) => !values.length && length === rows);
  if (blank >= 0) {
    fields[blank].focus();
    throw new Error(`Give a value for \`${columns[blank].name}\`.`);
  }
  const given = all.filter(([, values]) => values.length);
  if (!given.length) throw new Error("Give a value to predict at.");
  const length = Math.max(...given.map(([, values]) => values.length));
  return given.map(([{ name }, values]) => [name, values.length === 1 ? Array(length).fill(values[0]) : values]);
}

function answer({ quantities, expected, observations, categories, warnings: doubts }, given, level) {
  const share = levelText(level);
  const labelled = (name) => {
    const [, variable, row] = name.match(/^(.*)\[(\d+)\]$/) ?? [];
    if (!row || given.some(([, values]) => row >= values.length)) return name;
    return `${variable} at ${given.map(([column, values]) => `${column} = ${values[row].rawJSON ?? values[row]}`).join(", ")}`;
  };
  const outcomes = Object.entries(observations).map(([name, next]) => {
    const curve = expected[name];
    return [labelled(name), estimate(curve ?? next, "median"), curve ? range(curve) : "–", range(next)];
  });
  const shares = Object.entries(categories).flatMap(([name, labels]) =>
    Object.entries(labels).map(([label, share]) => [labelled(name), label, percent(share)]),
  );
  const derived = Object.entries(quantities).map(([name, each]) => [name, estimate(each, "median"), range(each)]);
  return element(
    "div",
    {},
    warnings(doubts),
    outcomes.length && table("Predictions", ["Prediction", "Expected", `The average (${share})`, `One new value (${share})`], outcomes),
    shares.length && table("Predicted labels", ["Prediction", "Label", "Probability"], shares),
    derived.length &&
      element(
        "details",
        {},
        element("summary", {}, "The model's other quantities at these values"),
        table("Derived quantities", ["Quantity", "Median", `${share} interval`], derived),
      ),
  );
}

/** A series that needs no column is asked for a number of rows. */
function forecastForm(job, level) {
  const field = element("input", { type: "number", min: 1, max: 1000, value: 12, required: true });
  const button = element("button", {}, "Forecast");
  const output = element("div", { role: "status" });
  const onsubmit = whileBusy(button, output, async () => {
    const found = await post(`jobs/${job.id}/predict`, { steps: Number(field.value), level }).catch((error) => {
      throw new Error(inPageWords(error.message));
    });
    const ahead = Array.from({ length: Number(field.value) }, (_, at) => at + 1);
    output.replaceChildren(answer(found, [["rows ahead", ahead]], level));
  });
  return [
    element("h3", {}, "Forecast"),
    element("form", { className: "fields", ariaLabel: "Forecast", onsubmit }, element("label", {}, "Rows ahead", field), button),
    output,
  ];
}

/** Beside its outcome, a formula observes only the predictors whose gaps it fills in. */
export const outcomesOf = ({ result }, formula) => (formula ? result.observed.slice(0, 1) : result.observed);

export function predictionForm(job, { model, formula, columns: allColumns, level }) {
  const columns = predictors(model, allColumns, outcomesOf(job, formula));
  if (!columns.length) return /\bprev\s*\(/.test(model.join("\n")) ? forecastForm(job, level) : [];
  const fields = columns.map(({ example }) => element("input", { placeholder: `such as ${example}` }));
  const button = element("button", {}, "Predict");
  const output = element("div", { role: "status" });
  const onsubmit = whileBusy(button, output, async () => {
    const outcome = allColumns.find(({ name }) => job.result.observed.includes(name)) ?? columns[0];
    const given = newRows(columns, fields, Object.keys(job.result.parameters), outcome.length);
    const found = await post(`jobs/${job.id}/predict`, { data: Object.fromEntries(given), level }).catch((error) => {
      throw new Error(inPageWords(error.message));
    });
    output.replaceChildren(answer(found, given, level));
  });
  const labels = columns.map(({ name }, at) => element("label", {}, name, fields[at]));
  return [
    element("h3", {}, "Predict"),
    hint("Give new values, with semicolons between them. Put a label that holds a semicolon in double quotes."),
    element("form", { className: "fields", ariaLabel: "Predict", onsubmit }, labels, button),
    output,
  ];
}
