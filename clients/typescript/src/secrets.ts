/** Keeping this machine's secrets out of what the server is sent. */

import { randomUUID } from "node:crypto";
import { unescape } from "node:querystring";

// A shorter value, such as a key of "ollama", would be found in ordinary text.
const SHORTEST = 16;
const SECRET_NAME = /(?<![A-Z0-9])(KEY|TOKEN|SECRET|(PG)?PASSWORD)(?![A-Z0-9])/i;
const KEY_PARAMETER = /(apikey|token|secret|password|(^|[-_])(key|auth|sig))$/i;
const NUMBER = /^[-+]?[\d.,_]+$/;
const PATH = /^((~|\.{1,2})?\/[\w .@/-]*|[\w.-]+\/[\w ./-]+\.[a-z0-9]{2,5}|[A-Za-z]:\\.*)$/;
const BASE64 = /^(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[A-Za-z0-9+/]+=*$/;
const URL_START = /^[a-z][a-z0-9+.-]*:\/\/([^/@:]*:[^/]+@)?/i;
const FIELD = /"(\w+)"\s*:\s*(?:"([^"\\]*(?:\\.[^"\\]*)*)"|(\d+))/g;
const NOT_TEXT = new Set(["id", "object", "model", "type", "role", "item_id", "obfuscation"]);

interface Secret {
  value: string;
  marker: string;
  spellings: RegExp;
}

interface Span {
  start: number;
  end: number;
}

export class Masker {
  readonly #secrets: Secret[] = [];

  constructor(environment: Record<string, string | undefined>) {
    for (const [name, value] of Object.entries(environment)) {
      if (value && SECRET_NAME.test(name)) this.learn(name, value);
    }
    for (const [name, value] of Object.entries(environment)) {
      if (value?.includes("://") && URL.canParse(value)) this.#learnUrl(name, new URL(value));
    }
  }

  #learnUrl(name: string, url: URL): void {
    this.learn(`${name}.password`, unescape(url.password));
    for (const [parameter, value] of url.searchParams) {
      if (KEY_PARAMETER.test(parameter)) this.learn(`${name}.${parameter}`, value);
    }
  }

  learn(name: string, given: string): void {
    const value = given.trim();
    if (!isWorthSearching(value) || this.#secrets.some((each) => each.value === value)) return;
    const marker = `[playhead-secret:${name.replace(/[^\w.-]/g, "_")}]`;
    const spellings = new RegExp([...value].map(spellingsOf).join(""), "g");
    this.#secrets.push({ value, marker, spellings });
    // A secret that contains another must go first, or part of it would stay.
    this.#secrets.sort((a, b) => b.value.length - a.value.length);
  }

  mask(bytes: Uint8Array): Uint8Array {
    return this.#replace(bytes, (_, { marker }) => marker);
  }

  /** Mask for a round trip. The stand-ins are random, so no prompt can conjure up a secret. */
  hide(bytes: Uint8Array): { hidden: Uint8Array; reveal: (bytes: Uint8Array) => Uint8Array } {
    const standIns = new Map<string, string>();
    const hidden = this.#replace(bytes, (found) => {
      if (!standIns.has(found)) standIns.set(found, `[playhead-secret:${randomUUID()}]`);
      return standIns.get(found)!;
    });
    const reveal = (returned: Uint8Array) => {
      let text = toText(returned);
      for (const [found, standIn] of standIns) text = text.replaceAll(standIn, () => found);
      return toBytes(text);
    };
    return { hidden, reveal };
  }

  /** Mask secrets that an event stream splits. The marker goes where the secret starts. */
  maskDeltas(bytes: Uint8Array): Uint8Array {
    let text = toText(bytes);
    let strings = streamedStrings(text);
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

function isWorthSearching(value: string): boolean {
  if (value.length < SHORTEST || NUMBER.test(value)) return false;
  if (value.startsWith("[playhead-secret:")) return false;
  // One base64 key in 64 starts with a slash, and is no path.
  if (PATH.test(value) && !BASE64.test(value)) return false;
  const url = URL_START.exec(value);
  return url === null || url[1] !== undefined;
}

/** A pattern for one character: plain, percent-encoded, or escaped in up to three layers of JSON. */
function spellingsOf(char: string): string {
  if (/[A-Za-z0-9]/.test(char)) return char;
  const hex = (code: number, width: number) => code.toString(16).padStart(width, "0");
  const anyCase = (digits: string) => digits.replace(/[a-f]/g, (d) => `[${d}${d.toUpperCase()}]`);
  const bytes = [...Buffer.from(char)];
  const slashes = String.raw`\\{1,7}`;
  const units = char.split("").map((unit) => `${slashes}u${anyCase(hex(unit.charCodeAt(0), 4))}`);
  const forms = [units.join(""), bytes.map((byte) => `%${anyCase(hex(byte, 2))}`).join("")];
  const short = { "\n": "n", "\r": "r", "\t": "t", '"': '"', "/": "/" }[char];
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
  const joined = spans.map(({ start, end }) => text.slice(start, end)).join("");
  const cuts = [];
  for (const { 0: found, index } of joined.matchAll(secret.spellings)) {
    const from = index + escapeAt(joined, index).length;
    let offset = 0;
    for (const span of spans) {
      const start = span.start + Math.max(from - offset, 0);
      const end = Math.min(span.start + index + found.length - offset, span.end);
      if (start < end) cuts.push({ start, end, put: from >= offset ? secret.marker : "" });
      offset += span.end - span.start;
    }
  }
  return cuts;
}
