// Preloaded into an agent on Node: puts the wrapper before each stdio MCP server that it starts.
// PLAYHEAD_MCP_SPAWN holds the name of the class that starts servers, a space, and the wrapper.
const processes = require("node:child_process");

const [, starter, wrapper] = /^(\S+) (.+)$/s.exec(process.env.PLAYHEAD_MCP_SPAWN ?? "") ?? [];
if (starter) {
  const { spawn } = processes;
  processes.spawn = function (command, words, ...rest) {
    const isServer = Array.isArray(words) && new Error().stack.includes(`${starter}.start`);
    return isServer
      ? spawn.call(this, wrapper, ["", command, ...words], ...rest)
      : spawn.apply(this, arguments);
  };
  require("node:module").syncBuiltinESMExports();
}
