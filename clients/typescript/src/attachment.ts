/** Keeps an agent's tools from acting on the world again, in this process and in its children. */

import { AsyncLocalStorage } from "node:async_hooks";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { followChildren } from "./children.js";
import { PlayheadError } from "./errors.js";
import type { ReplayMade } from "./types.js";
import { globalDispatchers, guardVariables, refuseWrites } from "./write-guard.js";

export interface AttachOptions {
  /** Hosts and MCP servers whose calls are left alone. Without the command, also programs. */
  bypass?: readonly string[];
  /** Where a fork's writes past the cut are sent for real: a host, a server, a tool or `all`. */
  allowWrites?: readonly string[];
  /** `false` lets the tools run for real, as for a harness that answers them with `nextTool`. */
  attach?: boolean;
}

type Variables = Record<string, string>;

// It stands in for the agent, whose variables it hands over, until its input is closed.
const STAND_IN = "console.log(JSON.stringify(process.env)); process.stdin.resume()";
// The command's hooks for Node look here, for each call.
const CHOSEN = Symbol.for("playhead.variables");

/** What outlives a `run` stays held back. What follows an `enter` is free again after `close`. */
const scope = new AsyncLocalStorage<{ attachment: Attachment; lasts: boolean }>();
/** A tool may run in a flow that is older than its agent, such as a queue's. That takes the newest. */
const entered = new Set<Attachment>();

function current(): Attachment | undefined {
  const { attachment, lasts } = scope.getStore() ?? {};
  return attachment && (lasts || entered.has(attachment)) ? attachment : [...entered].at(-1);
}

interface Means {
  /** From the `playhead` command, which serves the calls. */
  variables?: Variables;
  /** Those of them that any child gets: no key, and no address that takes one. */
  forChildren?: Variables;
  stop?: () => void;
  /** Without the command, writes are refused, but for these hosts and programs. */
  spared?: readonly string[];
}

/** With no means it holds nothing back, even where another would. */
export class Attachment {
  readonly means: Means;

  constructor(means: Means = {}) {
    this.means = means;
  }

  run<T>(agent: () => T): T {
    if (this.means.variables || this.means.spared) entered.add(this);
    return scope.run({ attachment: this, lasts: true }, agent);
  }

  /** For the agent, if it is a child process. */
  get agentVariables(): Variables {
    const { variables = {}, spared } = this.means;
    return spared ? guardVariables(spared) : variables;
  }

  /** For what the caller goes on to do. */
  enter(): void {
    const here = scope.getStore();
    if (here?.attachment === this && here.lasts) return;
    entered.delete(this);
    entered.add(this);
    scope.enterWith({ attachment: this, lasts: false });
  }

  close(): void {
    entered.delete(this);
    this.means.stop?.();
  }
}

/** For a call that is no part of the agent's world. */
export function unattached<T>(work: () => T): T {
  return new Attachment().run(work);
}

export async function attach(
  server: { url: string; key: string },
  made: ReplayMade,
  { attach = true, bypass = [], allowWrites = [] }: AttachOptions,
): Promise<Attachment> {
  if (!attach || !made.holds_writes) return new Attachment();
  const flags = [
    ...bypass.map((name) => `--bypass=${name}`),
    ...allowWrites.map((name) => `--allow-writes=${name}`),
  ];
  const url = `${server.url}/v1/replays/${made.id}`;
  const before = { ...process.env };
  const child = unattached(() =>
    spawn(
      process.env.PLAYHEAD_COMMAND || "playhead",
      ["attach", url, ...flags, "--", process.execPath, "-e", STAND_IN],
      { env: { ...before, PLAYHEAD_API_KEY: server.key } },
    ),
  );
  try {
    await once(child, "spawn");
  } catch (cause) {
    if (made.must_attach) throw missingCommand(made.run, cause as Error);
    refuseWrites(() => current()?.means.spared);
    return new Attachment({ spared: [...bypass, new URL(server.url).host] });
  }
  const said = text(child.stderr);
  const { value: line } = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
  if (!line) throw new PlayheadError("usage", `\`playhead attach\` failed: ${(await said).trim()}`);
  // A handle that is never closed must not keep this process alive.
  child.unref();
  for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref();
  const variables = changes(before, JSON.parse(line));
  loadHooks(variables);
  followChildren(() => current()?.means.forChildren);
  const forChildren = Object.fromEntries(
    Object.entries(variables).filter(([, value]) => value !== server.key && !value.startsWith(url)),
  );
  const stop = () => child.stdin.on("error", () => {}).end();
  return new Attachment({ variables, forChildren, stop });
}

function changes(before: NodeJS.ProcessEnv, after: Variables): Variables {
  const names = Object.keys({ ...before, ...after })
    // The hooks need theirs even if this process has inherited the same.
    .filter((name) => before[name] !== after[name] || /^(PLAYHEAD_CAPTURE_|NODE_OPTIONS)/.test(name))
    // This marks what is to be killed along with the command.
    .filter((name) => !name.startsWith("PLAYHEAD_PROCESS_"));
  return Object.fromEntries(names.map((name) => [name, after[name] ?? ""]));
}

function loadHooks(variables: Variables): void {
  Object.assign(globalThis, { [CHOSEN]: () => current()?.means.variables });
  const [, quoted] = /--require ("(?:[^"\\]|\\.)*preload\.cjs")/.exec(variables.NODE_OPTIONS!)!;
  createRequire(import.meta.url)(JSON.parse(quoted!));
  // The hooks know a dispatcher's class from when one is made, and fetch has made its own already.
  for (const { constructor } of globalDispatchers()) {
    if (constructor.name === "Agent") Reflect.construct(constructor, []);
  }
}

function missingCommand(run: string, cause: Error): PlayheadError {
  const message =
    `The tools of '${run}' would act on the world again: serving their calls takes the ` +
    `\`playhead\` command, which did not start (${cause.message}). Install Playhead for Python, ` +
    "or name the command in PLAYHEAD_COMMAND. If no tool runs, pass `attach: false`.";
  return new PlayheadError("usage", message);
}
