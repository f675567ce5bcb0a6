// The draft's two models, as the service understands them. Each check gives the `problem` to send, and what it `found`.
import { post } from "./api.js";
import { withPlainNames } from "./messages.js";
import { resource } from "./store.js";
import { withTable } from "./table.js";

export const usesFormula = (draft) => Boolean(draft.formula.trim()) && !draft.isEdited;
export const rowsOf = ({ fields }, { missing }) => ({ ...fields, ...(missing && { missing }) });

/** Ratings come in the order that was typed. Other labels are known only from a first check. */
async function asFormula(check, formula, { family, levels, firstLabels }) {
  const ratings = levels.split(levels.includes(";") ? ";" : ",").map((each) => each.trim()).filter(Boolean);
  const problem = { formula, family: family || "auto", ...(ratings.length > 0 && { levels: ratings }) };
  const status = formula.match(/^\s*Surv\(.*,\s*([\p{L}\p{N}_]+|`[^`]+`)\s*\)[^~]*~/u)?.[1];
  const plain = await check(problem).catch(async (error) => {
    if (!status || error.status !== 422) throw error;
    // A status in words is refused until its labels have an order.
    const alone = await check({ formula: `${status} ~ 1`, family: "bernoulli" }).catch(() => Promise.reject(error));
    return check({ ...problem, levels: alone.found.levels });
  });
  const { levels: labels, observed } = plain.found;
  const moved = Object.entries(firstLabels).filter(([name, first]) => labels[name]?.indexOf(first) > 0);
  if (!moved.length) return plain;
  const orders = moved.map(([name, first]) => [name, [first, ...labels[name].filter((label) => label !== first)]]);
  const given = problem.levels ? { [observed[0]]: ratings } : plain.problem.levels;
  return check({ ...problem, levels: { ...given, ...Object.fromEntries(orders) } });
}

/** One line that is no model may be a formula. */
async function asText(check, text, options) {
  try {
    return await check({ model: text.split("\n") });
  } catch (error) {
    if (error.status !== 422 || !/^[^\n;]*~[^\n;]*$/.test(text.trim())) throw error;
    const namesDistribution = /~\s*\w+\([^()]*,.*\)\s*$/.test(text);
    return asFormula(check, text.trim(), options).catch((other) => Promise.reject(namesDistribution ? error : other));
  }
}

function checked(name, textOf) {
  const inputs = ({ draft, table }) => [...textOf(draft), draft.family, draft.levels, draft.firstLabels, draft.missing, table];
  const load = async (_, text, read, family, levels, firstLabels, missing) =>
    text.trim() &&
    withTable((table) => {
      const check = async (problem) => ({ problem, found: await post("check", { ...problem, ...rowsOf(table, { missing }) }) });
      return read(check, withPlainNames(text, table.columns), { family, levels, firstLabels });
    });
  return resource(name, inputs, load, 300);
}

export const modelA = checked("checkA", (draft) => (usesFormula(draft) ? [draft.formula, asFormula] : [draft["model-a"], asText]));
export const modelB = checked("checkB", (draft) => [draft.compare ? draft["model-b"] : "", asText]);
