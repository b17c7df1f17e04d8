/** Where the `playhead` command is missing, a write to another machine is refused unsent. */

import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import { PlayheadError } from "./errors.js";

interface Dispatcher {
  dispatch(call: { method: string; origin?: string | URL; path: string }, handler: unknown): boolean;
}

const THIS_MACHINE = /^(localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0)$/;
const TELEMETRY = /\/v1\/(traces|logs|metrics)$/;

let isInstalled = false;

/** Those behind `fetch`. */
export function globalDispatchers(): Dispatcher[] {
  const found = [1, 2].map((n) => Reflect.get(globalThis, Symbol.for(`undici.globalDispatcher.${n}`)));
  return found.filter(Boolean);
}

/** `bypassed` gives the hosts to leave alone, or nothing for a call that is not an agent's. */
export function refuseWrites(bypassed: () => readonly string[] | undefined): void {
  if (isInstalled) return;
  isInstalled = true;

  const refusal = (method: string, origin: string, path: string) => {
    const hosts = bypassed();
    if (!hosts || /^(GET|HEAD|OPTIONS)$/.test(method) || TELEMETRY.test(path)) return null;
    const { host, hostname } = new URL(origin);
    if (THIS_MACHINE.test(hostname) || hosts.includes(host) || hosts.includes(hostname)) return null;
    const message =
      `Playhead refused a ${method} to ${host}, since a replay sends no write. ` +
      `To leave that host alone, pass \`bypass: ["${host}"]\`.`;
    return new PlayheadError("outside_refused", message);
  };

  for (const dispatcher of globalDispatchers()) {
    dispatcher.dispatch = function (call, handler) {
      const error = call.origin && refusal(call.method, String(call.origin), call.path);
      if (error) throw error;
      return Object.getPrototypeOf(this).dispatch.call(this, call, handler);
    };
  }
  subscribe("http.client.request.created", (message) => {
    const { request } = message as { request: ClientRequest };
    const origin = `${request.protocol}//${request.getHeader("host")}`;
    const error = URL.canParse(origin) && refusal(request.method, origin, request.path);
    if (error) request.destroy(error);
  });
}
