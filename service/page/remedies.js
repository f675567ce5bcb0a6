// The settings that a result's warnings advise, as buttons that run once with them.
import { element } from "./dom.js";
import { run } from "./run.js";

const DEFAULT_SECONDS = 120;
const longer = ({ metadata: { seconds = DEFAULT_SECONDS } }) => ({ max_seconds: 5 * seconds });
const forChains = (options) => (job) => job.kind === "mcmc" && options(job);

// Each is the advice, the button, and the options that it gives for a job.
const REMEDIES = [
  [/`max_seconds`/, "Allow five times as long", longer],
  [/`draws`|Run longer/, "Draw four times as many", forChains((job) => ({ ...longer(job), draws: 4 * job.result.diagnostics.draws }))],
  [/`target_accept`/, "Take smaller steps", forChains(() => ({ target_accept: 0.99 }))],
  [/"method": "metropolis"/, "Use Metropolis", forChains(() => ({ method: "metropolis" }))],
  [/`method` `nuts`/, "Use NUTS", forChains(() => ({ method: "nuts" }))],
  [/"method": "nested"/, "Use nested sampling", ({ kind }) => kind !== "mcmc" && { method: "nested" }],
  [/"kind": "evidence"/, "Weigh the modes", forChains(() => ({ kind: "evidence", draws: undefined, method: undefined }))],
];

/** They run the draft, so the style sheet hides them while the result is not that of the draft. */
export function remedies(job) {
  const buttons = REMEDIES.flatMap(([advice, label, optionsFor]) => {
    const options = job.result.warnings.some(({ message }) => advice.test(message)) && optionsFor(job);
    return options ? element("button", { onclick: () => run({ ...job.metadata.remedy, ...options }) }, label) : [];
  });
  return buttons.length > 0 && !job.part_of && element("div", { className: "row remedies" }, "Run again:", buttons);
}
