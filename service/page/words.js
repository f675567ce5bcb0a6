// Numbers and verdicts, as a person would say them.

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Down to the second digit of `spread`, so that no digit is noise and none that matters is lost. */
export function rounded(value, spread) {
  if (value === null || value === undefined) return "–";
  if (!(spread > 0)) return String(Number(value.toPrecision(6)));
  const last = Math.floor(Math.log10(spread)) - 1;
  if (last >= -7 && last <= 7) return value.toFixed(Math.max(-last, 0)).replace(/^-(?=[0.]+$)/, "");
  return value.toExponential(Math.min(Math.max(Math.floor(Math.log10(Math.abs(value))) - last, 0), 16));
}

// Heavy tails make the standard deviation far wider than the interval.
const spreadOf = ({ interval: [low, high], sd }) => (high - low) / 4 || sd;
export const estimate = (summary, field) => rounded(summary[field], spreadOf(summary));
export const range = (summary, ends = summary.interval) =>
  ends.map((end) => rounded(end, spreadOf({ ...summary, interval: ends }))).join(" to ");

export const levelText = (level) => `${Number((100 * level).toPrecision(6))}%`;

export function percent(probability) {
  if (probability === null) return "–";
  if (probability > 0.999) return "over 99.9%";
  return probability < 0.001 ? "under 0.1%" : `${(100 * probability).toFixed(1)}%`;
}

export function fitVerdict({ converged, warnings, stop_reason }) {
  if (!converged) {
    const cause = stop_reason === "max_seconds" ? "ran out of time" : "did not settle on one answer";
    return ["bad", "Do not rely on these numbers.", `The computation ${cause}.`];
  }
  if (warnings.length) {
    return ["warn", "The fit converged, with warnings.", "Read them before you use the numbers."];
  }
  return ["good", "The fit converged.", "The numbers can be relied on, as far as the model suits the data."];
}

export function comparisonVerdict({ best, pairs, converged, warnings }) {
  if (!converged || best === null) {
    return ["bad", "Do not rely on this comparison.", "The computation did not settle for both models."];
  }
  const [[other, pair]] = Object.entries(pairs[best]).filter(([name]) => name !== best);
  const factor = Math.exp(pair.log_bayes_factor ?? Infinity);
  const times = factor > 1e6 ? "over a million" : factor.toLocaleString("en", { maximumSignificantDigits: 2 });
  const meaning = `The data are ${times} times as probable under ${best} as under ${other}: that is the Bayes factor.`;
  if (pair.strength === "inconclusive") return ["warn", "The data cannot tell the models apart.", meaning];
  return [warnings.length ? "warn" : "good", `There is ${pair.strength} evidence for ${best}.`, meaning];
}
