// Puts the wrapper in front of each stdio server that the MCP SDK starts. The SDK may be an ES
// module or part of a bundle, so its transport is known by its name on the stack.
"use strict";

const WRAPPER = require("node:path").join(__dirname, "mcp_wrapper.py");

function isFromTransport() {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Object.assign(Error, { stackTraceLimit: 12, prepareStackTrace: undefined });
  const { stack } = new Error();
  Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  return /StdioClientTransport\w*\.start\b/.test(stack);
}

// By `playhead mcp wrap`, which may give the server a name.
function isWrapped(words) {
  const wraps = words.some((word, at) => word === "mcp" && words[at + 1] === "wrap");
  return wraps && words.some((word) => word.includes("playhead"));
}

exports.wrap = function (session) {
  const processes = require("node:child_process");
  const spawn = processes.spawn;
  processes.spawn = function (command, args, options) {
    const { url, python } = session() ?? {};
    if (!url || !Array.isArray(args) || !isFromTransport()) return spawn.apply(this, arguments);
    const env = { ...(options?.env ?? process.env), PLAYHEAD_CAPTURE_URL: url };
    const words = [command, ...args].map(String);
    const [program, ...rest] = isWrapped(words) ? words : [python, "-I", "-S", WRAPPER, "", ...words];
    return spawn.call(this, program, rest, { ...options, env });
  };
};
