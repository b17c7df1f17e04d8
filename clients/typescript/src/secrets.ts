/** Keeping this machine's secrets out of what the server is sent. */

import { randomUUID, scryptSync } from "node:crypto";
import { unescape } from "node:querystring";
import { heldBy } from "./connection-strings.js";
import * as rules from "./secret-rules.js";

const SHORTEST_ENCODED = 12;
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
// JSON's own, and those of JSON in a string, up to three strings deep.
const QUOTES = [0, 1, 3, 7].map((slashes) => `${"\\".repeat(slashes)}"`);
const STARTS = String.raw`(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?<![0-9]\.)`;
const ENDS = String.raw`(?![A-Za-z0-9]|\.[0-9])`;
// A marker with no quotes would break the JSON in which a number is a value.
const IN_WORDS = "(?:(?<=[A-Za-z=] )|(?<=[\"'`=(])|(?<=[\\w']: ?))";
const NO_VALUE = String.raw`(?!(?:\s|\\+[nrt])*[,\]}])`;
const CHOSEN_BY_PEOPLE = /pass|pwd|auth|basic|base64/i;
const FIELD = /"(\w+)"\s*:\s*(?:"([^"\\]*(?:\\.[^"\\]*)*)"|(\d+))/g;
const NOT_TEXT = new Set(["id", "object", "model", "type", "role", "item_id", "obfuscation"]);

interface Secret {
  value: string;
  source: string;
  /** Slow to compute, so made only for a secret that is found. */
  marker?: string;
  spellings: RegExp;
  /** For a JSON number: what goes around its marker, escaped as deeply as that JSON is. */
  quote: string;
}

interface Span {
  start: number;
  end: number;
}

export class Masker {
  readonly #secrets: Secret[] = [];
  readonly #searched = new Set<string>();

  constructor(environment: Record<string, string | undefined>) {
    const pairs = Object.keys(environment)
      .sort()
      .map((name) => [sourceName(name), environment[name]?.trim() ?? ""] as const);
    const holders = new Map<string, string[]>();
    for (const [name, value] of pairs) {
      if (!rules.mayHoldSecret(name, value)) continue;
      holders.set(value, [...(holders.get(value) ?? []), name]);
    }
    for (const [value, names] of holders) {
      const secretIn = names.filter((name) => !rules.isOrdinary(name, value));
      if (secretIn.length > 0) this.#add(names.join(","), value);
      for (const name of secretIn) this.#learnParts(name, value);
    }
    for (const [name, value] of pairs) {
      if (value.includes("://")) this.#learnUrl(name, value);
      this.#learnSettings(name, value);
    }
  }

  #learnSettings(name: string, text: string): void {
    const byField = new Map<string, Set<string>>();
    for (const [field, value] of heldBy(text)) {
      const values = byField.get(field) ?? new Set();
      if (values.has(value)) continue;
      byField.set(field, values.add(value));
      // Two passwords of one source would each match the other's marker.
      const source = values.size === 1 ? `${name}.${field}` : `${name}.${values.size}.${field}`;
      if (!rules.isOrdinary(`.${field}`, value)) this.learn(source, value);
    }
  }

  #learnParts(name: string, value: string): void {
    if (!rules.isPasswordName(name) && /s$/i.test(name) && value.includes(",")) {
      value.split(",").forEach((part, at) => this.learn(`${name}.${at + 1}`, part));
    }
  }

  #learnUrl(name: string, url: string): void {
    for (const [, parameter, value] of url.matchAll(rules.URL_KEY)) {
      this.learn(`${name}.${parameter}`, unescape(value!));
    }
    const [, user, password] = rules.URL_PASSWORD.exec(url) ?? [];
    if (password) {
      this.learn(`${name}.password`, unescape(password));
      this.learn(`${name}.basic`, Buffer.from(unescape(`${user}:${password}`)).toString("base64"));
    }
    rules.keysInPath(url, name).forEach((key, at) => this.learn(`${name}.path${at + 1}`, key));
  }

  learn(name: string, value: string): void {
    this.#add(sourceName(name), value.trim());
  }

  #add(source: string, value: string): void {
    if (value === "" || this.#searched.has(value)) return;
    if (!rules.isWorthSearching(source, value)) {
      const isLong = rules.isLongNumber(source, value);
      for (const quote of JSON_NUMBER.test(value) ? QUOTES : []) {
        const labels = rules.labelsOf(source, value, [`${quote}:`, `${quote}: `]);
        const inAnyField = `(?<=\\w${quote.replaceAll("\\", "\\\\")} ?: ?)${value}${ENDS}`;
        if (isLong) this.#keep(source, value, inAnyField, quote);
        else if (labels.length > 0) this.#search(source, value, labels, quote);
      }
      const inAnyText = `(?=${value})${STARTS}(?:${IN_WORDS}${value}|${value}${NO_VALUE})${ENDS}`;
      if (isLong) this.#keep(source, value, inAnyText);
      const labels = rules.labelsOf(source, value);
      if (labels.length > 0) this.#search(source, value, labels);
      return;
    }
    this.#searched.add(value);
    this.#search(source, value);
    if (value.length < SHORTEST_ENCODED) return;
    for (const form of base64Forms(value)) this.#search(`${source}.base64`, form);
  }

  /** With `labels`, it is a secret only after one of them, and in a URL's login. */
  #search(source: string, value: string, labels: string[] = [], quote = ""): void {
    let pattern = [...value].map(spellingsOf).join("");
    if (labels.length > 0) {
      const anyCase = (char: string) =>
        /[a-z]/i.test(char) ? `[${char.toLowerCase()}${char.toUpperCase()}]` : char.replace(/\W/, "\\$&");
      const label = labels.map((each) => [...each].map(anyCase).join("")).join("|");
      const labelled = `(?<=${label})${pattern}(?![A-Za-z0-9${quote && "."}])`;
      pattern = `(?=${pattern})(?:${quote ? "" : `(?<=:)${pattern}(?=@)|`}${labelled})`;
    }
    this.#keep(source, value, pattern, quote);
  }

  #keep(source: string, value: string, pattern: string, quote = ""): void {
    this.#secrets.push({ value, source, spellings: new RegExp(pattern, "g"), quote });
    // A secret that contains another must go first, or part of it would stay.
    this.#secrets.sort((a, b) => b.value.length - a.value.length);
  }

  #learnIssued(text: string): void {
    for (const [issuer, token] of rules.issuedTokens(text)) this.learn(`found.${issuer}`, token);
  }

  mask(bytes: Uint8Array): Uint8Array {
    return this.#replace(bytes, (_, secret) => markerOf(secret));
  }

  /** The secrets that `bytes` hold, as a query string, for a server that must send them on. */
  named(bytes: Uint8Array): string {
    const held = new Set<Secret>();
    this.#replace(bytes, (_, secret) => (held.add(secret), "[playhead-secret:]"));
    const pairs = [...held].map(({ source, value }) => [source.split(",")[0]!, value] as [string, string]);
    return new URLSearchParams(pairs).toString();
  }

  /** Mask for a round trip. The stand-ins are random, so no prompt can conjure up a secret. */
  hide(bytes: Uint8Array): { hidden: Uint8Array; reveal: (bytes: Uint8Array) => Uint8Array } {
    const standIns = new Map<string, string>();
    const numbers = new Map<string, string>();
    const hidden = this.#replace(bytes, (found, { quote }) => {
      const known = quote ? numbers : standIns;
      if (!known.has(found)) known.set(found, `[playhead-secret:${randomUUID()}]`);
      return quote + known.get(found)! + quote;
    });
    const reveal = (returned: Uint8Array) => {
      let text = toText(returned);
      for (const [found, standIn] of standIns) text = text.replaceAll(standIn, () => found);
      for (const [found, standIn] of numbers) {
        for (const quote of [...QUOTES, ""]) text = text.replaceAll(quote + standIn + quote, found);
      }
      return toBytes(text);
    };
    return { hidden, reveal };
  }

  /** Mask secrets that an event stream splits. The marker goes where the secret starts. */
  maskDeltas(bytes: Uint8Array): Uint8Array {
    let text = toText(bytes);
    let strings = streamedStrings(text);
    for (const spans of strings) this.#learnIssued(joined(text, spans));
    for (const secret of this.#secrets) {
      const cuts = strings.flatMap((spans) => cutsIn(text, spans, secret));
      if (cuts.length === 0) continue;
      for (const { start, end, put } of cuts.sort((a, b) => b.start - a.start)) {
        text = text.slice(0, start) + put + text.slice(end);
      }
      strings = streamedStrings(text);
    }
    return toBytes(text);
  }

  #replace(bytes: Uint8Array, put: (found: string, secret: Secret) => string): Uint8Array {
    let text = toText(bytes);
    this.#learnIssued(text);
    for (const secret of this.#secrets) {
      text = text.replace(secret.spellings, (found: string, at: number, whole: string) => {
        const kept = escapeAt(whole, at);
        return kept + put(found.slice(kept.length), secret);
      });
    }
    return toBytes(text);
  }
}

// One character for each byte, so that a body that is not UTF-8 survives.
function toText(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
}

function toBytes(text: string): Uint8Array {
  return Buffer.from(text, "latin1");
}

function sourceName(name: string): string {
  return name.replace(/[^\w.-]/g, "_");
}

/** The check value is the same in every recording, and slow for whatever might be guessed. */
function markerOf(secret: Secret): string {
  if (secret.marker) return secret.marker;
  const { source, value, quote } = secret;
  const guessable =
    [...value].length < 32 || value.includes("://") || CHOSEN_BY_PEOPLE.test(source);
  const start = `[playhead-secret:${source}`;
  const check = scryptSync(value, start, 4, { N: guessable ? 2 ** 14 : 2 ** 4, r: 8, p: 1 });
  return (secret.marker = `${quote}${start}${quote && ".number"}:${check.toString("hex")}]${quote}`);
}

/** The characters that `value` alone decides, at each of its three places in base64. */
function base64Forms(value: string): Set<string> {
  const forms = [0, 1, 2].flatMap((shift) => {
    const bytes = Buffer.concat([Buffer.alloc(shift), Buffer.from(value)]);
    const [start, end] = [Math.ceil((shift * 8) / 6), Math.floor((bytes.length * 8) / 6)];
    return [bytes.toString("base64"), bytes.toString("base64url")].map((s) => s.slice(start, end));
  });
  return new Set(forms);
}

function joined(text: string, spans: Span[]): string {
  return spans.map(({ start, end }) => text.slice(start, end)).join("");
}

/** A pattern for one character: plain, percent-encoded, or escaped in up to three layers of JSON. */
function spellingsOf(char: string): string {
  if (/[A-Za-z0-9]/.test(char)) return char;
  const hex = (code: number, width: number) => code.toString(16).padStart(width, "0");
  const anyCase = (digits: string) => digits.replace(/[a-f]/g, (d) => `[${d}${d.toUpperCase()}]`);
  const bytes = [...Buffer.from(char)];
  const slashes = String.raw`\\{1,7}`;
  const units = char.split("").map((unit) => `${slashes}u${anyCase(hex(unit.charCodeAt(0), 4))}`);
  const forms = [units.join(""), bytes.map((byte) => `%(?:25)?${anyCase(hex(byte, 2))}`).join("")];
  const short = { "\n": "n", "\r": "r", "\t": "t", '"': '"', "/": "/" }[char];
  if (char === " ") forms.push("\\+");
  if (short) forms.push(slashes + short);
  if (char === "\\") forms.push(String.raw`(?:\\\\){1,4}`);
  forms.push(bytes.map((byte) => String.raw`\x` + hex(byte, 2)).join(""));
  return `(?:${forms.join("|")})`;
}

/** A match can start inside an escape, as at the n of \n. Half an escape is not JSON. */
function escapeAt(text: string, at: number): string {
  let before = at;
  while (text[before - 1] === "\\") before--;
  if ((at - before) % 2 === 0) return "";
  return /^([bfnrt]|u[0-9a-fA-F]{4})/.exec(text.slice(at, at + 5))?.[0] ?? "";
}

/** Where the pieces of each streamed string lie. Indexes keep parallel tool calls apart. */
function streamedStrings(text: string): Span[][] {
  const strings = new Map<string, Span[]>();
  for (const line of text.matchAll(/[^\r\n]+/g)) {
    const fields = [...line[0].matchAll(FIELD)];
    const indexes = fields.filter(([, name]) => name!.endsWith("index")).map((field) => field[3]);
    for (const { 0: whole, 1: name = "", 2: piece, index } of fields) {
      if (!piece || NOT_TEXT.has(name)) continue;
      const end = line.index + index + whole.length - 1;
      const key = [name, ...indexes].join("/");
      if (!strings.has(key)) strings.set(key, []);
      strings.get(key)!.push({ start: end - piece.length, end });
    }
  }
  return [...strings.values()].filter((spans) => spans.length > 1);
}

function cutsIn(text: string, spans: Span[], secret: Secret): (Span & { put: string })[] {
  const whole = joined(text, spans);
  const cuts = [];
  for (const { 0: found, index } of whole.matchAll(secret.spellings)) {
    const from = index + escapeAt(whole, index).length;
    let offset = 0;
    for (const span of spans) {
      const start = span.start + Math.max(from - offset, 0);
      const end = Math.min(span.start + index + found.length - offset, span.end);
      if (start < end) cuts.push({ start, end, put: from >= offset ? markerOf(secret) : "" });
      offset += span.end - span.start;
    }
  }
  return cuts;
}
