/**
 * The credentials among several settings in one variable: a connection string, options or JSON.
 * The Python package has the same rules. `tests/secrets/secret_cases.json` holds both to them.
 */

import { unescape } from "node:querystring";

type Held = Generator<[name: string, value: string]>;

const NAME =
  /(?:pass(?:word|wd|phrase)|pwd|(?<![a-z])(?:pass|auth)|secret|token|authorization|(?:api|account|access|secret|private|subscription|master|signing|license|application)[-_.]?key|sharedaccesssignature)$/i;
const SETTING = /(?<![\w.-])([\w.-]+)(?: = *|=)/g;
const ENCLOSED = /^(?:"((?:""|\\"|[^"\n])*)"|'((?:''|\\'|[^'\n])*)'|\{((?:\}\}|[^}\n])*)\})/;
const SCHEME = /^(?:bearer|basic)(?: |%20)/i;
const REFERENCE = /^(?:\$[{(].*|\$[A-Z_]+|%\w+%|<.*>|\{\{.*)$/;
// In a URL, for Go's MySQL driver, and for Oracle's.
const LOGIN =
  /:\/\/[^/?#@:;\s]*:([^/?#;\s"']+)@|^[\w.-]+:(\S+)@(?:tcp|unix)\(|jdbc:oracle:\w+:\w+\/([^@\s]+)@/g;

/** Each credential within a variable's value, after its own name. */
export function* heldBy(variable: string): Held {
  const json = /^[{[]/.test(variable) ? parsed(variable) : undefined;
  if (json !== undefined) return yield* inJson(json);
  for (const [, inUrl, forGo, forOracle] of variable.matchAll(LOGIN)) {
    yield ["password", inUrl ? unescape(inUrl) : (forGo ?? forOracle!)];
  }
  for (const { 0: label, 1: name = "", index } of variable.matchAll(SETTING)) {
    if (!NAME.test(name)) continue;
    const before = variable.slice(0, index).split("\n").at(-1)!;
    // A URL's parameters have rules of their own.
    if (before.includes("://") && /[?&]$/.test(before)) continue;
    const rest = variable.slice(index + label.length).split(/\r?\n/)[0]!;
    const enclosed = ENCLOSED.exec(rest);
    let value = enclosed ? enclosed.slice(1).join("") : bareValue(name, before, rest.replace(SCHEME, ""));
    // The other parts of a shared access signature say what it permits.
    const signature = /signature$/i.test(name) && /\bsig=([^&]+)/.exec(value);
    if (signature) value = unescape(signature[1]!);
    yield* unlessReference(name, value);
    if (!enclosed) continue;
    // The agent may print the string as it is, or the password that it has read from it.
    const encloser = enclosed[0].at(-1)!;
    const meant = value.replace(new RegExp(`[\\\\${encloser}](${encloser})`, "g"), "$1");
    if (meant !== value) yield [name, meant];
  }
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function* inJson(value: unknown, name = ""): Held {
  if (Array.isArray(value)) {
    for (const inner of value) yield* inJson(inner, name.replace(/s$/, ""));
  } else if (typeof value === "object" && value !== null) {
    const label = String((value as { name?: unknown }).name);
    for (const [key, inner] of Object.entries(value)) yield* inJson(inner, key === "value" ? label : key);
  } else if ((typeof value === "string" || Number.isInteger(value)) && NAME.test(name)) {
    yield* unlessReference(name, String(value).replace(SCHEME, ""));
  } else if (typeof value === "string") {
    yield* heldBy(value);
  }
}

function* unlessReference(name: string, value: string): Held {
  if (value.trim() && !REFERENCE.test(value)) yield [name.replace(/^-D|^-+/, ""), value];
}

/** A value with no quotes may hold any sign but its string's separator. */
function bareValue(name: string, before: string, rest: string): string {
  const last = before.trimEnd().at(-1);
  const upTo = (ends: string) => rest.split(new RegExp(`[${ends}]`))[0]!.trim();
  if (name.startsWith("-")) return upTo(/["']$/.test(before) ? `\\s${last}` : "\\s");
  if (last === "?" || last === "&") return upTo("&\\s");
  if (last === "," || (last !== ";" && /^[^,;\s]*,[\w.-]+=/.test(rest))) return upTo(",\\s");
  const endsAtSemicolon = /^(?:(?! \w+=)[^;"])*;(?: ?[A-Za-z][\w ]*=|["']|\s*$)/.test(rest);
  return upTo(last === ";" || endsAtSemicolon ? ";" : "\\s");
}
