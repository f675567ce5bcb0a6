// What difference each predictor makes, as a sentence and a plot.
import { post } from "./api.js";
import { element, hint, note, warnings, whileBusy } from "./dom.js";
import { figure } from "./figure.js";
import { outcomesOf, predictors } from "./prediction.js";

const SHOWN_AT_ONCE = 6;

export function effectsSection(job, { model, formula, columns, level }) {
  const names = predictors(model, columns, outcomesOf(job, formula)).map(({ name }) => name);
  if (!names.length) return [];
  const terms = formula?.replace(/^[^~]*~|\|[^)]*|offset\(.*?\)/g, "") ?? "";
  const atOnce = predictors([terms], columns, outcomesOf(job, formula)).slice(0, SHOWN_AT_ONCE).map(({ name }) => name);
  const [plots, status] = [element("div", { className: "plots" }), element("div", { role: "status" })];
  const buttons = names.map((column) => {
    const [button, place] = [element("button", {}, `Show the effect of ${column}`), element("div", { hidden: true })];
    plots.append(place);
    button.onclick = whileBusy(button, status, async () => {
      const found = await post(`jobs/${job.id}/effects`, { column, level });
      const plot = figure(job, "effect", { title: `Effect of ${column}`, query: { column } });
      const said = found.sentence && note(`effect ${found.warnings.length ? "warn" : ""}`, found.sentence);
      place.replaceChildren(element("div", {}, said, warnings(found.warnings), plot));
      [button.hidden, place.hidden] = [true, false];
    });
    if (atOnce.includes(column)) button.click();
    return button;
  });
  return [
    element("h3", {}, "Effects"),
    hint("Averages over your rows. A difference is a cause only if nothing else, outside the model, lies behind it."),
    plots,
    element("div", { className: "row" }, buttons),
    status,
  ];
}
