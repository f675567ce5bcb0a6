// The fits of one table, compared by how well they predict rows that they have not seen.
import { post } from "./api.js";
import { card, element, hint, table, verdict, warnings, whileBusy } from "./dom.js";
import { recall, remember } from "./memory.js";
import { percent, rounded } from "./words.js";

const MOST_FITS = 12;

function nameOf({ formula, family, model }) {
  if (formula) return family === "auto" ? formula : `${formula} (${family})`;
  return model.findLast((line) => line.includes("~"))?.trim() ?? "A model";
}

/** A later fit of the same model takes the place of the earlier. */
function withFit({ id, request, tableKey }) {
  const key = JSON.stringify({ ...request, seed: null, level: null });
  const others = (recall("fits") ?? []).filter((each) => each.tableKey === tableKey && each.key !== key);
  const fits = [...others, { id, key, tableKey, name: nameOf(request) }].slice(-MOST_FITS);
  remember("fits", fits);
  return fits.map((each, at) => ({ ...each, name: `${at + 1}. ${each.name.slice(0, 90)}` }));
}

function ranking({ best, models, warnings: doubts }) {
  const rows = Object.entries(models).map(([name, { difference, difference_se: error, weight }]) => [
    name,
    name === best ? "–" : `${rounded(-difference, error)} ± ${rounded(error, error)}`,
    percent(weight),
  ]);
  const isClose = doubts.some(({ code }) => code === "within_error");
  const headline = isClose ? "No fit is clearly the best." : `The best is ${best}.`;
  return element(
    "div",
    {},
    verdict(doubts.length ? "warn" : "good", headline, "Each row was predicted as if it had been left out."),
    warnings(doubts),
    table("Ranking", ["Fit", "Behind the best (log score)", "Weight in a blend"], rows),
  );
}

export function rankingCard(run) {
  const fits = withFit(run);
  if (fits.length < 2) return "";
  const boxes = fits.map(() => element("input", { type: "checkbox", checked: true }));
  const [button, output] = [element("button", {}, "Rank these fits"), element("div", { role: "status" })];
  button.onclick = whileBusy(button, output, async () => {
    const picked = fits.filter((_, at) => boxes[at].checked);
    if (picked.length < 2) throw new Error("Tick at least two fits.");
    const jobs = Object.fromEntries(picked.map(({ name, id }) => [name, id]));
    output.replaceChildren(ranking(await post("loo-comparison", { jobs })));
  });
  const choices = fits.map(({ name }, at) => element("label", { className: "choice" }, boxes[at], ` ${name}`));
  return card("Your fits of this table", hint("Tick those that have the same outcome."), choices, button, output);
}
