/**
 * Which variables, values and parts of a URL are secrets.
 * The Python package has the same rules. `tests/secrets/secret_cases.json` holds both to them.
 */

import { unescape } from "node:querystring";

// A shorter value, such as a key of "ollama", would be found in ordinary text.
const SHORTEST_KEY = 16;
const SHORTEST_PASSWORD = 8;
const PASSWORD_NAME = /PASS(WORD|WD|PHRASE)|(^|[_.-]|DB|PG)PASS$|[_.-](PWD|PW)$/i;
const ENDS_AS_PASSWORD = /(PASS(WORD|WD|PHRASE)?|PWD?)$/i;
const KEY_VARIABLE = /^[A-Z0-9_]*(?<!MAX_|EOS_|PAD_)(KEY|TOKEN|SECRET)$/;
const SWITCH = /^(?:true|false|yes|no|on|off|none|null)$/i;
const PLACEHOLDER = /^(?:pass(word|wd)?|pwd?|x+|[^\p{L}\p{N}_]+|[$<{%].*|your.*)$/iu;
// In a shell, code, ODBC, YAML and JSON, which may itself be in a string. A bare quote is JSON's
// own, and a marker after that needs quotes.
const SIGNS = [
  ...["=", " = ", ": "].flatMap((sign) => ["", "'", '"', '\\"'].map((quote) => sign + quote)),
  ...[":", ": "].flatMap((sign) => ["'", '"', '\\"', '\\\\\\"'].map((q) => q + sign + q)),
  ...[":", ": "].flatMap((sign) => ["'", '\\"'].map((quote) => quote + sign)),
  "={",
];
const CREDENTIAL_NAME =
  /(API|ACCESS|AUTH|PRIVATE|MASTER|SIGNING|ENCRYPTION|LICENSE|SECRET)_?KEY|(OPENAI|ANTHROPIC|GEMINI|PROVIDER)[._]KEY|(TOKEN|SECRETS?)(?![A-Z0-9])/i;
const AMBIGUOUS_NAME =
  /(?<![A-Z0-9])(KEYS?|TOKENS|PAT|CREDENTIALS?|CREDS)(?![A-Z0-9])|(?<![A-Z0-9])(AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|SALT)$/i;
const WORD = /^(?:[A-Z]?[a-z]{1,15}([A-Z][a-z]{1,15})*\d{0,2}|[A-Z]{1,15}\d{0,2}|\d{0,4})$/;
const UNSPEAKABLE = /[b-df-hj-np-tv-xz]{6}|([A-Z][a-z]){3}/;
const NUMBER = /^(?:[-+]?[\d.,_]+)$/;
const PATH = /^(?:(~|\.{1,2})?\/[\w .@\/-]*|[\w.-]+\/[\w .\/-]+\.[a-z0-9]{2,5}|[A-Za-z]:\\.*)$/;
const BASE64 = /^(?:(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[A-Za-z0-9+\/]+=*)$/;
const RANDOM = /^(?:(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[\w=:-]{20,})$/;
const HEX = /^(?:[0-9a-f-]{32,})$/;
const SECRET_URL = /hook|rpc|mcp|dsn/i;
const URL_START = /^[a-z][a-z0-9+.-]*:\/\/([^/@:]*:[^/]+@)?/i;
const URL_PARTS = /^[\w+]+:\/\/(?:([^/?#@:]+)@)?[^/?#]*([^?#]*)/;
export const URL_PASSWORD = /^[\w+]+:\/\/([^/?#@:]*):([^/?#]+)(?=@)/;
export const URL_KEY =
  /(?<=[?&])([\w.-]*(?:apikey|token|secret|password)|(?:[\w.-]*[-_])?(?:key|auth|sig))=([^&#]+)/gi;

// The issuer, its prefixes, and what follows them.
const ISSUED = [
  ["github", "ghp_ gho_ ghu_ ghs_ ghr_", /[A-Za-z0-9]{36,}/],
  ["github", "github_pat_", /\w{40,}/],
  ["gitlab", "glpat-", /[\w-]{20,}/],
  ["slack", "xoxb- xoxp- xoxa- xapp-", /[A-Za-z0-9-]{24,}/],
  ["anthropic", "sk-ant-", /[\w-]{40,}/],
  ["openai", "sk-proj- sk-svcacct- sk-admin-", /[\w-]{40,}/],
  ["openrouter", "sk-or-v1-", /[0-9a-f]{64}/],
  ["stripe", "sk_live_ rk_live_ sk_test_ whsec_", /[A-Za-z0-9]{24,}/],
  ["huggingface", "hf_", /[A-Za-z0-9]{34,}/],
  ["npm", "npm_", /[A-Za-z0-9]{36,}/],
  ["pypi", "pypi-", /AgE[\w-]{50,}/],
  ["groq", "gsk_", /[A-Za-z0-9]{48,}/],
  ["xai", "xai-", /[A-Za-z0-9]{60,}/],
  ["google", "AIzaSy", /[\w-]{33}(?![\w-])/],
] as const;
const TOKENS = ISSUED.map(([, starts, rest]) => `((?:${starts.replaceAll(" ", "|")})${rest.source})`);
const ISSUED_TOKEN = new RegExp(String.raw`(?:(?<![\w-])|(?<=\\[nrt]))(?:${TOKENS.join("|")})`, "g");
// An example in documentation repeats one character.
const EXAMPLE = /(.)\1{7}/;

export function isPasswordName(name: string): boolean {
  return PASSWORD_NAME.test(name);
}

/** What, standing before it, shows that a value which ordinary text could hold is the secret. */
export function labelsOf(source: string, value: string, signs = SIGNS): string[] {
  if (isPath(value) || value.includes("[playhead-secret:") || value.includes("://")) return [];
  // PASSWORD_MIN_LENGTH holds none, nor does ALLOW_EMPTY_PASSWORD.
  if (SWITCH.test(value)) return [];
  const signed = (names: string[]) => names.flatMap((name) => signs.map((sign) => name + sign));
  const names = source.split(",").filter(isPasswordName);
  if (names.length === 0) {
    return signed(source.split(",").filter((n) => KEY_VARIABLE.test(n) && CREDENTIAL_NAME.test(n)));
  }
  if (!names.some((name) => ENDS_AS_PASSWORD.test(name))) {
    return value.length > 3 && signs.includes("=") ? names.map((name) => `${name}=`) : [];
  }
  if (!PLACEHOLDER.test(value)) names.push("password", "passwd", "pwd");
  return signed(names);
}

/** A password of so many digits that no other number is likely to be the same. */
export function isLongNumber(source: string, value: string): boolean {
  const isPassword = source.split(",").some((n) => isPasswordName(n) && ENDS_AS_PASSWORD.test(n));
  return isPassword && value.length >= SHORTEST_PASSWORD && /^\d+$/.test(value);
}

export function mayHoldSecret(name: string, value: string): boolean {
  const isNamed = [PASSWORD_NAME, CREDENTIAL_NAME, AMBIGUOUS_NAME].some((each) => each.test(name));
  return value !== "" && (isNamed || issuedTokens(value).some(([, token]) => token === value));
}

/** Whether a variable holds plain words, and its name leaves room for them to be no secret. */
export function isOrdinary(name: string, value: string): boolean {
  return !(isPasswordName(name) || CREDENTIAL_NAME.test(name)) && isPlainWords(value);
}

function isPlainWords(value: string): boolean {
  return value.split(/[-_ .,:/#]/).every((word) => WORD.test(word) && !UNSPEAKABLE.test(word));
}

export function isPath(value: string): boolean {
  // One base64 key in 64 starts with a slash, and is no path.
  return PATH.test(value) && !BASE64.test(value);
}

/** Whether any text that holds `value` can be taken to hold the secret. */
export function isWorthSearching(source: string, value: string): boolean {
  const shortest = source.split(",").some(isPasswordName) ? SHORTEST_PASSWORD : SHORTEST_KEY;
  if ([...value].length < shortest || NUMBER.test(value)) return false;
  if (value.includes("[playhead-secret:")) return false;
  if (/^[A-Za-z][a-z]{0,10}$/.test(value) || isPath(value)) return false;
  const url = URL_START.exec(value);
  return url === null || url[1] !== undefined;
}

/** Hexadecimal is more often an id, so it counts only in a webhook's URL or the like. */
export function keysInPath(url: string, name: string): string[] {
  const [whole = "", user = "", path = ""] = URL_PARTS.exec(url) ?? [];
  const isSecret = SECRET_URL.test(`${name} ${whole}`);
  return [user, ...path.split("/")]
    .map((each) => unescape(each))
    .filter((each) => (RANDOM.test(each) && !isPlainWords(each)) || (isSecret && HEX.test(each)));
}

/** Each token that its issuer's prefix gives away, after that issuer's name. */
export function issuedTokens(text: string): [string, string][] {
  return [...text.matchAll(ISSUED_TOKEN)]
    .filter(([token]) => !EXAMPLE.test(token))
    .map(([token, ...groups]) => [ISSUED[groups.findIndex(Boolean)]![0], token]);
}
