// JavaScript rounds an integer above 2^53, which would merge ids. Such a number stays as it was written.

export const isLongInteger = (text) => /^-?[1-9]\d*$/.test(text) && !Number.isSafeInteger(Number(text));

export function parseExactly(source) {
  if (!/(?<![\d.])\d{16,}(?![\d.eE])/.test(source)) return JSON.parse(source);
  return JSON.parse(source, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (!JSON.rawJSON) throw new RangeError("This browser rounds integers above 2^53. Put ids in quotes, or use CSV.");
    return isLongInteger(context.source) ? JSON.rawJSON(context.source) : value;
  });
}
