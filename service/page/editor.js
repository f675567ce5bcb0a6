// A model's text, with line numbers and what /v1/check says of it.
import { afterPause, element, note, prose, replaceIfChanged, warnings } from "./dom.js";
import { counted } from "./words.js";

export class Editor {
  #checks = 0;
  #faultyLines = [];

  /** `checked(text)` promises what the service says of this model. */
  constructor(root, checked) {
    this.field = root.querySelector("textarea");
    this.gutter = root.querySelector("pre");
    this.status = root.querySelector("[role=status]");
    this.checked = checked;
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
    try {
      if (this.field.value.trim()) notes = this.#described(await this.checked(this.field.value));
    } catch (error) {
      if (!error.isOfTable) faults = error.errors ?? [error]; // a fault in the table is shown beside the table
    }
    if (turn !== this.#checks) return;
    this.#faultyLines = faults.map((fault) => fault.line);
    this.field.ariaInvalid = String(faults.length > 0);
    replaceIfChanged(this.status, ...notes, ...faults.map((fault) => this.#located(fault)));
    this.#numberLines();
  }

  #described({ dimension, observed, dropped_rows, warnings: doubts }) {
    const fitted = observed.length ? `fitted to \`${observed.join("`, `")}\`` : "with no column observed";
    const dropped = dropped_rows ? ` ${counted(dropped_rows, "row")} left out.` : "";
    const sentence = `Ready: ${counted(dimension, "unknown")}, ${fitted}.${dropped}`;
    return [note(observed.length ? "good" : "warn", prose(sentence)), ...warnings(doubts)];
  }

  #located({ message, line, column }) {
    if (!line) return note("bad", prose(message));
    // The service counts characters, and a selection counts UTF-16 units.
    const characters = [...(this.lines[line - 1] ?? "")];
    const before = characters.splice(0, (column ?? 1) - 1).join("");
    const [, culprit, after] = characters.join("").match(/^([\p{L}\p{N}_]+|.?)(.*)$/su);
    const onclick = () => {
      const start = this.lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, before.length);
      this.field.focus();
      this.field.setSelectionRange(start, start + culprit.length);
      // A selection is not scrolled to by itself. The font has one width for all characters, about 0.6 of its size.
      const { lineHeight, fontSize } = getComputedStyle(this.field);
      this.field.scrollTop = (line - 0.5) * parseFloat(lineHeight) - this.field.clientHeight / 2;
      this.field.scrollLeft = 0.6 * before.length * parseFloat(fontSize) - this.field.clientWidth / 2;
      this.field.scrollIntoView({ block: "nearest" });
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
