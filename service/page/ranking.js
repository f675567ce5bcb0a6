// Fits of one table, compared by how well they predict rows that they have not seen.
import { element, table, verdict, warnings } from "./dom.js";
import { addressOf } from "./fit.js";
import { percent, rounded } from "./words.js";

export function ranking({ best, models, warnings: doubts }, jobs) {
  const rows = Object.entries(models).map(([name, { difference, difference_se: error, weight }]) => [
    element("a", { href: addressOf(jobs[name].id) }, name),
    String(jobs[name].metadata.family ?? "–"),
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
    table("Ranking", ["Fit", "Kind of outcome", "Behind the best (log score)", "Weight in a blend"], rows),
  );
}
