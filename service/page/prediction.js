// The form that asks a fitted model about new rows.
import { post } from "./api.js";
import { element, hint, table, warnings, whileBusy } from "./dom.js";
import { isLongInteger, parseExactly } from "./numbers.js";
import { estimate, percent, range } from "./words.js";

/** The columns that the model reads and does not observe. */
function predictors(model, columns, observed) {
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

function newRows(columns, fields) {
  const given = columns
    .map((column, at) => {
      const cells = fields[at].value.split(";").map((cell) => cell.trim());
      return [column.name, cells.filter(Boolean).map((cell) => parsed(cell, column))];
    })
    .filter(([, values]) => values.length);
  if (!given.length) throw new Error("Give a value to predict at.");
  const length = Math.max(...given.map(([, values]) => values.length));
  return given.map(([name, values]) => [name, values.length === 1 ? Array(length).fill(values[0]) : values]);
}

function answer({ quantities, expected, observations, categories, warnings: doubts }, given) {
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
    outcomes.length && table("Predictions", ["Prediction", "Expected", "The average (95%)", "One new value (95%)"], outcomes),
    shares.length && table("Predicted labels", ["Prediction", "Label", "Probability"], shares),
    derived.length &&
      element(
        "details",
        {},
        element("summary", {}, "The model's other quantities at these values"),
        table("Derived quantities", ["Quantity", "Median", "95% interval"], derived),
      ),
  );
}

export function predictionForm(job, model, allColumns) {
  const columns = predictors(model, allColumns, job.result.observed);
  if (!columns.length) return [];
  const fields = columns.map(({ example }) => element("input", { placeholder: `such as ${example}` }));
  const button = element("button", {}, "Predict");
  const output = element("div", { role: "status" });
  const onsubmit = whileBusy(button, output, async () => {
    const given = newRows(columns, fields);
    output.replaceChildren(answer(await post(`jobs/${job.id}/predict`, { data: Object.fromEntries(given) }), given));
  });
  const labels = columns.map(({ name }, at) => element("label", {}, name, fields[at]));
  return [
    element("h3", {}, "Predict"),
    hint("Give new values, with semicolons between them."),
    element("form", { className: "fields", ariaLabel: "Predict", onsubmit }, labels, button),
    output,
  ];
}
