/** Where the `playhead` command is missing, a write is refused unsent, and a program unstarted. */

import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import { basename } from "node:path";
import { beforeEachStart, type Start } from "./children.js";
import { PlayheadError } from "./errors.js";

interface Dispatcher {
  dispatch(
    call: { method: string; origin?: string | URL; path: string; headers?: unknown },
    handler: unknown,
  ): boolean;
}

/** In a child's environment: what to leave alone, as JSON. */
export const SPARED = "PLAYHEAD_SPARED";

const THIS_MACHINE = /^(localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0)$/;
const TELEMETRY = /\/v1\/(traces|logs|metrics)$/;
const MCP_HEADER = /"mcp-(protocol-version|session-id)"/i;
// TypeScript loaders start it, at any time.
const COMPILER = "esbuild";

let isInstalled = false;

/** Those behind `fetch`. */
export function globalDispatchers(): Dispatcher[] {
  // Node makes them when this is first used.
  new Headers();
  const found = [1, 2].map((n) => Reflect.get(globalThis, Symbol.for(`undici.globalDispatcher.${n}`)));
  return found.filter(Boolean);
}

/** `bypassed` gives the hosts and programs to leave alone, or nothing for a call that is not an agent's. */
export function refuseWrites(bypassed: () => readonly string[] | undefined): void {
  if (isInstalled) return;
  isInstalled = true;

  const refusal = (method: string, origin: string, path: string, headers: unknown) => {
    const hosts = bypassed();
    if (!hosts || /^(GET|HEAD|OPTIONS)$/.test(method) || TELEMETRY.test(path)) return null;
    const { host, hostname } = new URL(origin);
    if (THIS_MACHINE.test(hostname) && !MCP_HEADER.test(JSON.stringify(headers) ?? "")) return null;
    if (hosts.includes(host) || hosts.includes(hostname)) return null;
    const message =
      `Playhead refused a ${method} to ${host}, since a replay sends no write. ` +
      `To leave that host alone, pass \`bypass: ["${host}"]\`.`;
    return new PlayheadError("outside_refused", message);
  };

  for (const dispatcher of globalDispatchers()) {
    dispatcher.dispatch = function (call, handler) {
      const error = call.origin && refusal(call.method, String(call.origin), call.path, call.headers);
      if (error) throw error;
      return Object.getPrototypeOf(this).dispatch.call(this, call, handler);
    };
  }
  subscribe("http.client.request.created", (message) => {
    const { request } = message as { request: ClientRequest };
    const origin = `${request.protocol}//${request.getHeader("host")}`;
    const error = URL.canParse(origin) && refusal(request.method, origin, request.path, request.getHeaders());
    if (error) request.destroy(error);
  });
  beforeEachStart((start) => checkProgram(start, bypassed()));
}

/** They make a Node child refuse the same. */
export function guardVariables(spared: readonly string[]): Record<string, string> {
  const preload = `--import=${new URL("./guarded-child.js", import.meta.url)}`;
  const options = [process.env.NODE_OPTIONS, preload].filter(Boolean).join(" ");
  return { [SPARED]: JSON.stringify(spared), NODE_OPTIONS: options };
}

function checkProgram({ file, envPairs = [] }: Start, bypassed: readonly string[] | undefined): void {
  const name = basename(file);
  // Only a child that was given `env()` has it.
  const given = envPairs.find((pair) => pair.startsWith(`${SPARED}=`))?.slice(SPARED.length + 1);
  const spared: readonly string[] | undefined = given ? JSON.parse(given) : bypassed;
  if (!spared || name === COMPILER || spared.includes(name)) return;
  if (given && (name === "node" || file === process.execPath)) return;
  const message =
    `Playhead refused to start ${name}: holding back a program's writes takes the \`playhead\` ` +
    "command, which did not start. Install Playhead for Python, or name the command in " +
    `PLAYHEAD_COMMAND. To let that program run for real, pass \`bypass: ["${name}"]\`.`;
  throw new PlayheadError("outside_refused", message);
}
