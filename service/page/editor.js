// A model's text, with line numbers and what its check has found.
import { element, note, prose, replaceIfChanged, warnings } from "./dom.js";
import { withControls } from "./messages.js";
import { watch } from "./store.js";
import { counted } from "./words.js";

function ready({ problem, found: { dimension, observed, dropped_rows, warnings: doubts } }) {
  const fitted = observed.length ? `fitted to \`${observed.join("`, `")}\`` : "with no column observed";
  const dropped = dropped_rows ? ` ${counted(dropped_rows, "row")} left out.` : "";
  const sentence = `Ready: ${problem.formula ? "a formula with " : ""}${counted(dimension, "unknown")}, ${fitted}.${dropped}`;
  return [note(observed.length ? "good" : "warn", prose(sentence)), ...warnings(doubts)];
}

function located(field, { message, line, column }) {
  if (!line) return note("bad", prose(withControls(message)));
  // The service counts characters, and a selection counts UTF-16 units.
  const characters = [...(field.value.split("\n")[line - 1] ?? "")];
  const before = characters.splice(0, (column ?? 1) - 1).join("");
  const [, culprit, after] = characters.join("").match(/^([\p{L}\p{N}_]+|.?)(.*)$/su);
  const onclick = () => {
    const start = field.value.split("\n").slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, before.length);
    field.focus();
    field.setSelectionRange(start, start + culprit.length);
    // A selection is not scrolled to by itself. The font has one width for all characters, about 0.6 of its size.
    const { lineHeight, fontSize } = getComputedStyle(field);
    field.scrollTop = (line - 0.5) * parseFloat(lineHeight) - field.clientHeight / 2;
    field.scrollLeft = 0.6 * before.length * parseFloat(fontSize) - field.clientWidth / 2;
    field.scrollIntoView({ block: "nearest" });
  };
  return note(
    "bad",
    element("button", { className: "link", onclick }, `Line ${line}, column ${column ?? 1}`),
    ": ",
    prose(withControls(message)),
    element("pre", {}, before, element("mark", {}, culprit || " "), after),
  );
}

/** `pick` takes the text and its check from the state. */
export function editor(root, pick, typed) {
  const [field, gutter, status] = ["textarea", "pre", "[role=status]"].map((selector) => root.querySelector(selector));
  field.oninput = () => typed(field.value);
  field.onscroll = () => (gutter.scrollTop = field.scrollTop);
  watch(pick, (text, { value, error, isLoading }) => {
    if (field.value !== text) field.value = text;
    const faults = !error || error.isOfTable ? [] : (error.errors ?? [error]); // those are shown beside the table
    const isFaulty = (at) => faults.some(({ line }) => line === at + 1);
    gutter.replaceChildren(...text.split("\n").map((_, at) => element("span", { className: isFaulty(at) ? "faulty" : "" }, `${at + 1}`)));
    gutter.scrollTop = field.scrollTop;
    status.ariaBusy = String(Boolean(isLoading));
    if (isLoading) return;
    field.ariaInvalid = String(faults.length > 0);
    replaceIfChanged(status, ...(value ? ready(value) : []), ...faults.map((fault) => located(field, fault)));
  });
}
