// The service's messages, in the terms of the page and of the user's table.

const ROWS = /\b(rows?) (\d+)(?: and (\d+))?(?:(, column \d+)? \(counting from 0\)|(?= of `[^`]*`\)))/gi;

const READING = {
  separator: "Separator",
  decimal: "Decimal mark",
  date_order: "Date order",
  header_row: "Header row",
  sheet: "Sheet",
  encoding: "Encoding",
  skip_rows: "Skip rows",
  keep_rows: "Keep rows",
  text: "Keep as text",
  missing: "Missing marks",
};
const CONTROLS = { max_seconds: "Time limit", draws: "Draws for each chain", family: "Kind of outcome" };
const READING_OPTION = new RegExp(`\`(${Object.keys(READING).join("|")})=([^\`]*)\``, "g");
// A column may have such a name too, so it counts as an option only after a word of advice.
const ADVISED = /(\b(?:give|raise|set|choose|check|with|more|fewer|another|a higher|the right) (?:the |its )?)`(\w+)`/gi;
const NO_CONTROL = /"\w+": |`(target_accept|target_ess|target_error|warmup)`|\b(in|as|with|a|send|set|give) `(levels|priors|start|fixed|keep|set|method|thin|chains|groups|restart|refit|query|score)`/i;

/** Names the page's controls in place of a request's fields. Advice that the page has no control for is left out. */
export function withControls(message) {
  const [first, ...others] = message
    .replace(/send "missing": "drop".*/i, "tick “Leave out rows with missing values”, or “Or keep them”.")
    .replace(/send "missing": "impute"/gi, "tick “Or keep them”")
    .replace(/in `levels`, lowest first/, "under “Ratings, lowest first”")
    .replace("which `levels` lacks", "which “Ratings, lowest first” lacks")
    .replace(/^There is no such job.*/, "That fit is no longer kept.")
    .replace(/`cens` takes .* but (`[^`]+`) holds.*/, "$1 holds words. Give it the role “Status: whether the event came”.")
    .replace(/^The fit has no `\w+` for (.*), so it is drawn from its prior\./, "The fit has not seen $1, so it counts as a new group.")
    .replace(" That is for the data of this request, not those of the fit.", "")
    .replace(" in the data is null", " is empty, or is no number")
    .replace(READING_OPTION, (_, name, value) => `“${READING[name]}” the value \`${name === "date_order" ? value.replace("_", " ") : value}\``)
    .replace(/`(max_seconds|header_row|skip_rows|keep_rows|date_order)`/g, (_, name) => `“${READING[name] ?? CONTROLS[name]}”`)
    .replace(ADVISED, (all, advice, name) => (Object.hasOwn({ ...READING, ...CONTROLS }, name) ? `${advice}“${READING[name] ?? CONTROLS[name]}”` : all))
    .replace(/ in `data`/g, " in the table")
    .split(/(?<=\.) (?=[A-Z`“])/);
  return [first, ...others.filter((sentence) => !NO_CONTROL.test(sentence))].join(" ");
}

function rowInFile(position, ranges) {
  for (const [first, last] of ranges) {
    if (position <= last - first) return first + position;
    position -= last - first + 1;
  }
}

/** `table` is that whose rows the message counts, if it counts any. */
export function inPageWords(message, table) {
  const ranges = message.includes("left after dropping") ? null : table?.row_ranges;
  const shown = (position) => (ranges && rowInFile(Number(position), ranges)) ?? Number(position) + 1;
  return message
    .replace(ROWS, (_, word, first, second, column = "") => {
      const rows = [first, second].filter(Boolean).map(shown).join(" and ");
      const basis = ranges ? "" : " (counting the values from 1)";
      return `${word} ${rows}${column.replace(/\d+/, (at) => Number(at) + 1)}${basis}`;
    });
}

/** The service knows a table's columns by plain names. Spaces keep every later character in its column. */
export function withPlainNames(model, columns) {
  return model.replace(/`([^`\n]+)`/g, (written, heading) => {
    const column = columns.find((each) => each.heading === heading && each.name !== heading);
    return column ? column.name.padEnd(written.length) : written;
  });
}
