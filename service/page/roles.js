// The pickers from which a formula is written: each column's role, the event, and the reference labels.
import { byId, element, onChoice } from "./dom.js";
import { edit, putAside } from "./draft.js";
import { usesFormula } from "./models.js";
import { state, update, watch } from "./store.js";

const MOST_COLUMNS = 300;
// Each has its words, the kinds of column that can have it, and whether only one column can.
const ROLES = {
  "": ["Not used", "number text date"],
  outcome: ["Outcome: what to explain", "number text", true],
  predictor: ["Predictor", "number text date"],
  curve: ["Predictor, as a curve", "number date"],
  labels: ["Predictor, as labels", "number date"],
  group: ["Group: its rows are alike", "number text date"],
  time: ["Time: each row follows the last", "number date", true],
  status: ["Status: whether the event came", "number text", true],
  cens: ["1 if the time was cut short", "number text", true],
  weights: ["Weight of each row", "number", true],
  trials: ["Trials behind a count", "number", true],
};

const kindOf = ({ type, example }) => (type !== "text" ? "number" : /^\d{4}-\d\d(-\d\d|$)/.test(example) ? "date" : "text");
const quoted = (name) => (/^[\p{L}_][\p{L}\p{N}_]*$/u.test(name) ? name : `\`${name}\``);

function formulaOf(roles, columns) {
  const kinds = new Map(columns.map((column) => [column.name, kindOf(column)]));
  const having = (role, written = quoted) => roles.filter(([, own]) => own === role).map(([name]) => written(name));
  const amount = (name) => (kinds.get(name) === "date" ? `days(${quoted(name)})` : quoted(name));
  const [[outcome], [status], groups] = [having("outcome"), having("status"), having("group")];
  const additions = ["trials", "cens", "weights"].flatMap((role) => having(role).map((name) => `${role}(${name})`));
  const terms = [
    ...having("predictor", amount),
    ...having("labels").map((name) => `factor(${name})`),
    ...having("curve", amount).map((x) => `s(${x})`),
    ...groups.map((name) => `(1 | ${name})`),
    ...having("time").map((name) => `ar(${[name, ...groups.slice(0, 1)].join(", ")})`),
  ];
  const left = [status ? `Surv(${outcome}, ${status})` : outcome, additions.join(" + ")].filter(Boolean).join(" | ");
  return outcome ? `${left} ~ ${terms.join(" + ") || 1}` : "";
}

function assign(columns, name, role) {
  const { draft } = state;
  const roleOf = new Map(draft.roles.filter(([, own]) => !(ROLES[role][2] && own === role))).set(name, role);
  const roles = columns.map((column) => [column.name, roleOf.get(column.name)]).filter(([, own]) => own);
  const formula = formulaOf(roles, columns);
  const isTyped = draft.formula.trim() && draft.formula !== formulaOf(draft.roles, columns);
  if (!formula && isTyped) return edit({ roles });
  const replacesOwnText = formula && (isTyped || (draft.isEdited && draft["model-a"].trim()));
  if (replacesOwnText) putAside();
  const outcomeIn = (pairs) => pairs.find(([, own]) => own === "outcome")?.[0];
  const ofOldOutcome = outcomeIn(draft.roles) && outcomeIn(roles) !== outcomeIn(draft.roles) && { family: "", levels: "" };
  if (ofOldOutcome && draft.levels) putAside();
  edit({ roles, formula, ...ofOldOutcome, ...(formula && { isEdited: false, "model-a": "" }) });
  update({ hasReplacedFormula: Boolean(isTyped) });
}

function picker(label, title, choices, chosen) {
  const menu = element("select", { ariaLabel: label }, choices.map(([value, text]) => element("option", { value }, text)));
  onChoice(menu, chosen);
  return element("label", { className: "picker" }, element("span", {}, title), menu);
}

watch(
  ({ table }) => [JSON.stringify((table.value ?? table.last)?.columns.filter(({ constant }) => !constant) ?? [])],
  (written) => {
    const columns = JSON.parse(written).slice(0, MOST_COLUMNS);
    const pickers = columns.map((column) => {
      const offered = Object.entries(ROLES).filter(([, [, kinds]]) => kinds.includes(kindOf(column)));
      const choices = offered.map(([role, [words]]) => [role, words]);
      return picker(`Role of ${column.name}`, column.name, choices, (role) => assign(columns, column.name, role));
    });
    byId("role-table").replaceChildren(...pickers);
    update({ roleColumns: columns });
  },
);
watch(
  ({ draft, roleColumns }) => [draft.roles, roleColumns],
  (roles, columns) => {
    const roleOf = new Map(roles);
    byId("role-table").querySelectorAll("select").forEach((menu, at) => (menu.value = roleOf.get(columns[at].name) ?? ""));
  },
);

/** Gives, for each column of labels, its name, whether it has an event, and its labels in their present order. */
function labelled({ draft, checkA }) {
  const found = usesFormula(draft) && (checkA.value ?? checkA.last)?.found;
  if (!found) return [];
  return Object.entries(found.levels)
    .map(([name, labels]) => [name, !(name in found.reference), labels])
    .filter(([, hasEvent, labels]) => (hasEvent ? labels.length === 2 && "event" in found : labels.length <= MOST_COLUMNS));
}

const inFixedOrder = (labels) => labels.map((label) => JSON.stringify(label)).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));

watch(
  (now) => [JSON.stringify(labelled(now).map(([name, hasEvent, labels]) => [name, hasEvent, inFixedOrder(labels)]))],
  (written) => {
    const pickers = JSON.parse(written).map(([name, hasEvent, labels]) => {
      const title = hasEvent ? `The event in ${name}` : `Compare ${name} with`;
      return picker(title, title, labels.map((label) => [label, String(JSON.parse(label))]), (label) => {
        const first = JSON.parse(hasEvent ? labels.find((other) => other !== label) : label);
        edit({ firstLabels: { ...state.draft.firstLabels, [name]: first } });
      });
    });
    byId("label-pickers").replaceChildren(...pickers);
  },
);
watch(
  ({ checkA }) => [checkA.value],
  (isChecked) => {
    const menus = byId("label-pickers").querySelectorAll("select");
    if (isChecked) labelled(state).forEach(([, hasEvent, labels], at) => (menus[at].value = JSON.stringify(labels[Number(hasEvent)])));
  },
);
