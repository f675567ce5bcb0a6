// From the roles of the columns to a formula, and from that to the text of Model A.
import { afterPause, byId, element, failure, note, prose, table } from "./dom.js";
import { putAside } from "./draft.js";

const [formula, family, levels, roles, written, model] = ["formula", "family", "levels", "roles", "written", "model-a"].map(byId);
const status = byId("formula-status");
const MOST_COLUMNS = 300;
const ROLES = {
  "": "Not used",
  outcome: "Outcome: what to explain",
  predictor: "Predictor",
  curve: "Predictor, as a curve",
  labels: "Predictor, as labels",
  group: "Group: its rows are alike",
  trials: "Trials behind a count",
  cens: "1 if the time was cut short",
};
const FOR_TEXT = ["", "outcome", "predictor", "group", "cens"];
let turn = 0;

const quoted = (name) => (/^[\p{L}_][\p{L}\p{N}_]*$/u.test(name) ? name : `\`${name}\``);
const chosen = () => JSON.parse(roles.value || "[]");

function formulaOf(pairs) {
  const having = (role, shape) => pairs.filter(([, own]) => own === role).map(([name]) => shape.split("%").join(quoted(name)));
  const [outcome] = having("outcome", "%");
  const additions = [...having("trials", "trials(%)"), ...having("cens", "cens(%)")].join(" + ");
  const shapes = { predictor: "%", labels: "factor(%)", curve: "s(%)", group: "(1 | %)" };
  const terms = Object.entries(shapes).flatMap(([role, shape]) => having(role, shape));
  return outcome ? `${outcome}${additions && ` | ${additions}`} ~ ${terms.join(" + ") || 1}` : "";
}

/** The fields that stand for Model A, unless its text was edited after the formula wrote it. */
export function formulaFields() {
  if (!formula.value.trim() || model.value !== written.value) return null;
  const order = levels.value.split(";").map((each) => each.trim()).filter(Boolean);
  return { formula: formula.value, family: family.value || "auto", ...(order.length > 0 && { levels: order }) };
}

export function showRoles(columns) {
  const pairs = chosen();
  const rows = columns.filter(({ constant }) => !constant).slice(0, MOST_COLUMNS).map(({ name, type }) => {
    const offered = Object.entries(ROLES).filter(([role]) => type !== "text" || FOR_TEXT.includes(role));
    const menu = element("select", { ariaLabel: `Role of ${name}`, name }, offered.map(([value, text]) => element("option", { value }, text)));
    menu.value = pairs.find(([own]) => own === name)?.[1] ?? "";
    return [name, menu];
  });
  byId("role-table").replaceChildren(rows.length ? table("Roles", ["Column", "Role"], rows) : "");
}

export function markIfEdited() {
  if (!formula.value.trim()) status.replaceChildren();
  else if (!formulaFields()) status.replaceChildren(note("", "Model A was edited, so it is used in place of the formula."));
}

/** `checked(fields)` promises what the service says of them. Gives whether Model A was written. */
export async function writeModel(checked) {
  const [mine, fields] = [++turn, formulaFields()];
  levels.closest("label").hidden = family.value !== "ordinal" && !levels.value;
  markIfEdited();
  if (!fields) return false;
  const found = await checked(fields).catch((error) => ({ error, model: "" }));
  if (mine !== turn || !formulaFields()) return false;
  model.value = written.value = found.model;
  const kind = [...family.options].find(({ value }) => value === found.family)?.text;
  const proposal = prose(`From its values, the outcome is taken as: ${kind}. Change that if it is wrong.`);
  if (found.error) status.replaceChildren(found.error.isOfTable ? "" : failure(found.error.errors?.[0] ?? found.error));
  else status.replaceChildren(family.value ? "" : note("", proposal));
  return true;
}

/** `edited` follows each change at once, and `settled` after a pause. */
export function watchFormula(edited, settled) {
  const soon = afterPause(settled, 400);
  const takeOver = () => {
    if (formula.value.trim()) {
      if (model.value !== written.value) putAside();
      model.value = written.value = "";
    }
    edited();
    soon();
  };
  for (const field of [formula, family, levels]) field.addEventListener("input", takeOver);
  byId("role-table").addEventListener("change", ({ target }) => {
    const menus = [...byId("role-table").querySelectorAll("select")];
    const isSingle = ["outcome", "trials", "cens"].includes(target.value);
    for (const menu of menus) if (isSingle && menu !== target && menu.value === target.value) menu.value = "";
    roles.value = JSON.stringify(menus.filter(({ value }) => value).map(({ name, value }) => [name, value]));
    formula.value = formulaOf(chosen());
    takeOver();
  });
}
