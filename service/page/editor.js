// A model's text, with line numbers and what /v1/check says of it.
import { post } from "./api.js";
import { afterPause, element, note, prose, warnings } from "./dom.js";
import { counted } from "./words.js";

export class Editor {
  #checks = 0;
  #faultyLines = [];

  /** `problemOf(text)` promises the body of a request for this model. */
  constructor(root, problemOf) {
    this.field = root.querySelector("textarea");
    this.gutter = root.querySelector("pre");
    this.status = root.querySelector("[role=status]");
    this.problemOf = problemOf;
    const checkSoon = afterPause(() => this.check(), 400);
    this.field.addEventListener("input", () => {
      this.#numberLines();
      checkSoon();
    });
    this.field.addEventListener("scroll", () => (this.gutter.scrollTop = this.field.scrollTop));
  }

  get lines() {
    return this.field.value.split("\n");
  }

  async check() {
    const turn = ++this.#checks;
    this.#numberLines();
    let notes = [];
    let faults = [];
    // A fault in the table is shown beside the table.
    const problem = await this.problemOf(this.field.value).catch(() => null);
    try {
      if (problem?.model.trim()) notes = this.#described(await post("check", problem));
    } catch (error) {
      faults = error.errors ?? [error];
    }
    if (turn !== this.#checks) return;
    this.#faultyLines = faults.map((fault) => fault.line);
    this.field.ariaInvalid = String(faults.length > 0);
    this.status.replaceChildren(...notes, ...faults.map((fault) => this.#located(fault)));
    this.#numberLines();
  }

  #described({ dimension, observed, dropped_rows, warnings: doubts }) {
    const fitted = observed.length ? `fitted to \`${observed.join("`, `")}\`` : "with no column observed";
    const dropped = dropped_rows ? ` ${counted(dropped_rows, "row")} left out.` : "";
    const sentence = `Ready: ${counted(dimension, "unknown")}, ${fitted}.${dropped}`;
    return [note(observed.length ? "good" : "warn", prose(sentence)), ...warnings(doubts)];
  }

  #located({ message: said, line, column }) {
    const message = said.replace(/send "missing": "drop".*/, 'tick "Leave out rows with missing values".');
    if (!line) return note("bad", prose(message));
    // The service counts characters, and a selection counts UTF-16 units.
    const characters = [...(this.lines[line - 1] ?? "")];
    const before = characters.splice(0, (column ?? 1) - 1).join("");
    const [, culprit, after] = characters.join("").match(/^([\p{L}\p{N}_]+|.?)(.*)$/su);
    const start = this.lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, before.length);
    const onclick = () => {
      this.field.focus();
      this.field.setSelectionRange(start, start + culprit.length);
    };
    return note(
      "bad",
      element("button", { className: "link", onclick }, `Line ${line}, column ${column ?? 1}`),
      ": ",
      prose(message),
      element("pre", {}, before, element("mark", {}, culprit || " "), after),
    );
  }

  #numberLines() {
    const numbers = this.lines.map((_, at) =>
      element("span", { className: this.#faultyLines.includes(at + 1) ? "faulty" : "" }, String(at + 1)),
    );
    this.gutter.replaceChildren(...numbers);
    this.gutter.scrollTop = this.field.scrollTop;
  }
}
