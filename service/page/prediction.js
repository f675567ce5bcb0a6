// The form that asks a fitted model about new rows.
import { post } from "./api.js";
import { element, hint, table, warnings, whileBusy } from "./dom.js";
import { inPageWords } from "./messages.js";
import { isLongInteger, parseExactly } from "./numbers.js";
import { estimate, levelText, percent, range } from "./words.js";

function parsed(cell, name, { kind, is_group }) {
  if (kind === "text" || kind === "date") return cell;
  if (/^(true|false)$/i.test(cell)) return /true/i.test(cell);
  if (isLongInteger(cell)) return parseExactly(cell);
  if (Number.isFinite(Number(cell))) return Number(cell);
  if (is_group) return cell;
  throw new Error(`"${cell}" is not a number. For \`${name}\`, write numbers such as 1.5; 2; 10.`);
}

/** Semicolons part the values, unless they are in double quotes or in a label that the fit knows. */
function cellsIn(written, labels) {
  if (labels?.includes(written.trim())) return [written.trim()];
  const cells = written.match(/\s*"[^"]*"\s*(?=;|$)|[^;]+/g) ?? [];
  return cells.map((cell) => cell.trim().replace(/^"(.*)"$/s, "$1")).filter(Boolean);
}

function newRows(columns, fields) {
  const given = columns.map(([name, column], at) => {
    const values = cellsIn(fields[at].value, column.labels).map((cell) => parsed(cell, name, column));
    if (values.length) return [name, values];
    fields[at].focus();
    throw new Error(`Give a value for \`${name}\`.`);
  });
  const length = Math.max(...given.map(([, values]) => values.length));
  return given.map(([name, values]) => [name, values.length === 1 ? Array(length).fill(values[0]) : values]);
}

function answer({ quantities, expected, observations, categories, warnings: doubts }, given, { level, events }) {
  const share = levelText(level);
  const parts = (name) => name.match(/^(.*)\[(\d+)\]$/)?.slice(1) ?? [name];
  const isAsked = (row) => given.every(([, values]) => row < values.length);
  const labelled = (name, subject = parts(name)[0]) => {
    const row = parts(name)[1];
    if (!isAsked(row)) return name;
    return `${subject} at ${given.map(([column, values]) => `${column} = ${values[row].rawJSON ?? values[row]}`).join(", ")}`;
  };
  const hasEvent = (name) => Object.hasOwn(events, parts(name)[0]) && expected[name];
  const probabilities = Object.keys(observations).filter(hasEvent).map((name) => {
    const [outcome] = parts(name);
    return [labelled(name, `${outcome} is ${events[outcome]}`), percent(expected[name].mean), [...new Set(expected[name].interval.map(percent))].join(" to ")];
  });
  const amounts = Object.entries(observations)
    .filter(([name]) => !hasEvent(name) && !categories[name])
    .map(([name, next]) => [labelled(name), estimate(expected[name] ?? next, "median"), expected[name] ? range(expected[name]) : "–", range(next)]);
  const shares = Object.entries(categories)
    .filter(([name]) => !hasEvent(name))
    .flatMap(([name, labels]) => Object.entries(labels).map(([label, each]) => [labelled(name), label, percent(each)]));
  const derived = Object.entries(quantities).map(([name, each]) => [name, estimate(each, "median"), range(each)]);
  return element(
    "div",
    {},
    warnings(doubts),
    amounts.length && table("Predictions", ["Prediction", "Expected", `The average (${share})`, `One new value (${share})`], amounts),
    probabilities.length && table("Probabilities", ["Prediction", "Probability", `${share} interval`], probabilities),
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

/** `asked()` gives the request, and the columns by which to name its rows. */
function form({ job, outline }, title, labels, asked) {
  const [button, output] = [element("button", {}, title), element("div", { role: "status" })];
  const onsubmit = whileBusy(button, output, async () => {
    const [request, given] = asked();
    const found = await post(`jobs/${job.id}/predict`, { ...request, level: outline.level }).catch((error) => {
      throw new Error(inPageWords(error.errors?.[0]?.message ?? error.message));
    });
    output.replaceChildren(answer(found, given, outline));
  });
  return [element("form", { className: "fields", ariaLabel: title, onsubmit }, labels, button), output];
}

/** A series that needs no column is asked for a number of rows. */
function forecastForm(fit) {
  const field = element("input", { type: "number", min: 1, max: 1000, value: 12, required: true });
  const asked = () => {
    const steps = Number(field.value);
    return [{ steps }, [["rows ahead", Array.from({ length: steps }, (_, at) => at + 1)]]];
  };
  return [element("h3", {}, "Forecast"), ...form(fit, "Forecast", element("label", {}, "Rows ahead", field), asked)];
}

export function predictionForm(fit) {
  const columns = Object.entries(fit.outline.columns);
  if (!columns.length) return fit.outline.is_series ? forecastForm(fit) : [];
  const fields = columns.map(([, { example }]) => element("input", { placeholder: `such as ${example}` }));
  const asked = () => {
    const given = newRows(columns, fields);
    return [{ data: Object.fromEntries(given) }, given];
  };
  return [
    element("h3", {}, "Predict"),
    hint("Give new values, with semicolons between them. Put a label that holds a semicolon in double quotes."),
    ...form(fit, "Predict", columns.map(([name], at) => element("label", {}, name, fields[at])), asked),
  ];
}
