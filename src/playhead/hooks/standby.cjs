// For a Node that a test with no tape has started. `standby.py` has the rules.
"use strict";

// Taken now, since the code under test may replace them.
const { existsSync, readFileSync } = require("node:fs");

const [sign, url, watched, bypassed] = process.env.PLAYHEAD_CAPTURE_STANDBY.split("\t");

// The sign holds them, for a program that starts while a block is open. A null is to be unset.
function proxyVariables() {
  try {
    return JSON.parse(readFileSync(sign));
  } catch {
    return undefined;
  }
}

const withoutNulls = (env) => Object.entries(env).filter(([, value]) => value !== null);

function followChildren(processes) {
  const { prototype } = processes.ChildProcess;
  const { spawn } = prototype;
  prototype.spawn = function (options) {
    const proxy = proxyVariables();
    const given = options?.envPairs;
    if (proxy && given && !given.some((pair) => pair.startsWith("PLAYHEAD_CAPTURE_URL="))) {
      const kept = given.filter((pair) => !(pair.split("=")[0] in proxy));
      options.envPairs = [...kept, ...withoutNulls(proxy).map((pair) => pair.join("="))];
    }
    return spawn.apply(this, arguments);
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = processes[name];
    processes[name] = function (command, ...rest) {
      const proxy = proxyVariables();
      if (!proxy) return run.call(this, command, ...rest);
      const options = rest.find((each) => each && !Array.isArray(each));
      const env = Object.fromEntries(withoutNulls({ ...(options?.env ?? process.env), ...proxy }));
      return run.call(this, command, ...rest.filter(Array.isArray), { ...options, env });
    };
  }
}

exports.begin = function (sessionIn) {
  followChildren(require("node:child_process"));
  const session = sessionIn({
    ...process.env,
    PLAYHEAD_CAPTURE_URL: url,
    PLAYHEAD_CAPTURE_WATCHED: watched,
    PLAYHEAD_CAPTURE_BYPASSED: bypassed,
  });
  const whileThere = (path) => () => (existsSync(path) ? session : undefined);
  return { whileOpen: whileThere(sign), whileSuiteRuns: whileThere(require("node:path").dirname(sign)) };
};
