// The service's messages, in the terms of the page and of the user's table.

const ROWS = /\b(rows?) (\d+)(?: and (\d+))?(?:(, column \d+)? \(counting from 0\)|(?= of `[^`]*`\)))/gi;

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
    .replace(/send "missing": "drop".*/, 'tick "Leave out rows with missing values".')
    .replace(/in `levels`, lowest first/, 'under "Ratings, lowest first"')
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
