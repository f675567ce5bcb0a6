// The settings that a result's warnings advise, as buttons that run again with them.
import { element } from "./dom.js";

const DEFAULT_SECONDS = 120;
const longer = ({ max_seconds = DEFAULT_SECONDS }) => ({ max_seconds: 5 * max_seconds });

// Each is the advice, the button, and the options that it gives for a request and its result.
const REMEDIES = [
  [/`max_seconds`/, "Allow five times as long", longer],
  [/`draws`|Run longer/, "Draw four times as many", (request, { diagnostics }) =>
    diagnostics?.draws && !request.kind && { ...longer(request), draws: 4 * diagnostics.draws }],
  [/"method": "metropolis"/, "Use Metropolis", ({ kind }) => !kind && { method: "metropolis" }],
  [/`method` `nuts`/, "Use NUTS", ({ kind }) => !kind && { method: "nuts" }],
  [/"method": "nested"/, "Use nested sampling", ({ kind }) => kind && { method: "nested" }],
  [/"kind": "evidence"/, "Weigh the modes", ({ kind }) => !kind && { kind: "evidence", draws: undefined, method: undefined }],
];

export function remedies(request, result, runWith) {
  const buttons = REMEDIES.flatMap(([advice, label, optionsFor]) => {
    const options = result.warnings.some(({ message }) => advice.test(message)) && optionsFor(request, result);
    return options ? element("button", { onclick: () => runWith(options) }, label) : [];
  });
  return buttons.length > 0 && element("div", { className: "row" }, "Run again:", buttons);
}
