// Puts the wrapper in front of each stdio server that the MCP SDK or the AI SDK starts. Either may
// be an ES module or part of a bundle, so its transport is known by its name on the stack.
"use strict";

const WRAPPER = require("node:path").join(__dirname, "mcp_wrapper.py");
const ASKER = require("node:path").join(__dirname, "mcp_unwrapped.py");

function isFromTransport() {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Object.assign(Error, { stackTraceLimit: 12, prepareStackTrace: undefined });
  const { stack } = new Error();
  Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  return /Stdio(Client|MCP)Transport\w*\.start\b/.test(stack);
}

// By `playhead mcp wrap`, which may give the server a name.
function isWrapped(words) {
  const wraps = words.some((word, at) => word === "mcp" && words[at + 1] === "wrap");
  return wraps && words.some((word) => word.includes("playhead"));
}

// Only what is written to another child tells that it is an MCP server.
function guard(child, command, options, session) {
  const { stdin, pid } = child;
  if (!stdin || (isWrapped(command) && (options?.env ?? process.env).PLAYHEAD_CAPTURE_URL)) return child;
  const checked = (write) =>
    function (data) {
      const text = data?.[0] === "{" || data?.[0] === 0x7b ? Buffer.from(data).toString() : "";
      const open = text.includes('"jsonrpc"') && /"method": ?"tools\/call"/.test(text) && session();
      if (open) {
        const folder = require("node:path").resolve(String(options?.cwd ?? ""));
        const words = ["-I", "-S", ASKER, open.url, JSON.stringify({ pid, command, folder })];
        const refusal = require("node:child_process").execFileSync(open.python, words).toString();
        if (refusal) throw new Error(refusal);
      }
      return write.apply(this, arguments);
    };
  Object.assign(stdin, { write: checked(stdin.write), end: checked(stdin.end) });
  return child;
}

exports.wrap = function (session) {
  const processes = require("node:child_process");
  const spawn = processes.spawn;
  processes.spawn = function (command, args, options) {
    const { url, python } = session() ?? {};
    if (!Array.isArray(args) || !url || !isFromTransport()) {
      const [words, given] = Array.isArray(args) ? [[command, ...args], options] : [String(command).split(" "), args];
      return guard(spawn.apply(this, arguments), words.map(String), given, session);
    }
    const env = { ...(options?.env ?? process.env), PLAYHEAD_CAPTURE_URL: url };
    const words = [command, ...args].map(String);
    const [program, ...rest] = isWrapped(words) ? words : [python, "-I", "-S", WRAPPER, "", ...words];
    return spawn.call(this, program, rest, { ...options, env });
  };
};
