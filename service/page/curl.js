import { usesKey } from "./api.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The body is a quoted here-document: the shell expands nothing in it, and it may be of any length. */
export function curlCommand(request) {
  const address = new URL("v1/jobs?wait=600", document.baseURI);
  address.username = address.password = "";
  const key = usesKey() ? ' -H "Authorization: Bearer $BAYESD_API_KEY"' : "";
  const fields = Object.entries(request).map(
    ([name, value]) => `  "${name}": ${JSON.stringify(value, null, name === "data" ? 0 : 2).replaceAll("\n", "\n  ")}`,
  );
  return `curl -sS ${quoted(address.href)}${key} --data-binary @- <<'JSON'\n{\n${fields.join(",\n")}\n}\nJSON\n`;
}
