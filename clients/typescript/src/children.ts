/** The programs that a tool starts: they get the variables that hold back their calls, or are refused. */

import { ChildProcess } from "node:child_process";

export interface Start {
  file: string;
  envPairs?: string[];
}

interface Spawner {
  spawn(options: Start): unknown;
}

export function beforeEachStart(prepare: (options: Start) => void): void {
  // All ways to start one end in these two, even a function that was imported long before.
  const waiting = Reflect.get(process, "binding")("spawn_sync");
  for (const spawner of [ChildProcess.prototype, waiting] as Spawner[]) {
    const { spawn } = spawner;
    spawner.spawn = function (options) {
      prepare(options);
      return spawn.call(this, options);
    };
  }
}

let isInstalled = false;

export function followChildren(chosen: () => Record<string, string> | undefined): void {
  if (isInstalled) return;
  isInstalled = true;
  beforeEachStart((options) => {
    const [variables, given] = [chosen(), options.envPairs ?? []];
    // One that has a session already got it from `env()`, or is an MCP server's wrapper.
    if (variables && !given.some((pair) => pair.startsWith("PLAYHEAD_CAPTURE_URL="))) {
      const kept = given.filter((pair) => !(pair.split("=")[0]! in variables));
      options.envPairs = [...kept, ...Object.entries(variables).map((pair) => pair.join("="))];
    }
  });
}
