// What difference each predictor makes, as sentences and plots.
import { post } from "./api.js";
import { element, hint, note, warnings, whileBusy } from "./dom.js";
import { figure } from "./figure.js";

const [SHOWN_AT_ONCE, MOST_OFFERED, MOST_RATIOS] = [6, 100, 25];

export function effectsSection({ job, outline: { effects, level, outcomes, survival_times: times } }) {
  if (!effects.length) return [];
  const [plots, status] = [element("div", { className: "plots" }), element("div", { role: "status" })];
  const atOnce = effects.filter(({ is_main }) => is_main).slice(0, SHOWN_AT_ONCE);
  const buttons = effects.slice(0, MOST_OFFERED).map((effect) => {
    const { column, y } = effect;
    const subject = outcomes.length > 1 ? `${column} on ${y}` : column;
    const [button, place] = [element("button", {}, `Show the effect of ${subject}`), element("div", { hidden: true })];
    plots.append(place);
    button.onclick = whileBusy(button, status, async () => {
      const found = await post(`jobs/${job.id}/effects`, { column, y, level });
      const [plot, title] = times.includes(y) ? ["survival", "Survival by"] : ["effect", "Effect of"];
      const said = found.sentence && note(`effect ${found.warnings.length ? "warn" : ""}`, found.sentence);
      const shown = figure(job, plot, { title: `${title} ${subject}`, query: { column, y } });
      place.replaceChildren(element("div", { tabIndex: -1 }, said, warnings(found.warnings), shown));
      place.hidden = false;
      if (document.activeElement === button) place.firstChild.focus();
      button.hidden = true;
    });
    if (atOnce.includes(effect)) button.click();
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

/** Odds, hazard or time ratios in words, and the forest plot of those or of a formula's slopes. */
export function ratiosSection({ job, outline }) {
  const kinds = ["hazard_ratios", "odds_ratios", "time_ratios"].map((kind) => Object.values(job.result[kind] ?? {}));
  const ratios = kinds.find(({ length }) => length) ?? [];
  const slopes = Object.keys(job.result.parameters).filter((name) => /^b_(?!.*Intercept)/.test(name));
  if (!outline.formula.length || !slopes.length) return [];
  const reading = ratios.length ? "A ratio of 1 means no difference." : "Each is in the units of its own column.";
  return [
    element("h3", {}, ratios.length ? "Ratios" : "Coefficients"),
    ...ratios.slice(0, MOST_RATIOS).map(({ sentence }) => note("ratio", sentence)),
    figure(job, "forest", { title: "Forest plot", reading }),
  ];
}
