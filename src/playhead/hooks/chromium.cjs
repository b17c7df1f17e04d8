// Makes a Chromium that Playwright or Puppeteer starts trust the proxy, so that its pages can be
// recorded. It reads no file of authorities, but takes a public key's hash.
"use strict";

const FLAG = "--ignore-certificate-errors-spki-list=";
const VARIABLE = "PLAYHEAD_CAPTURE_SPKI=";

const lastValue = (words, start) => words.findLast((word) => String(word).startsWith(start))?.slice(start.length);

function trusting(args, envPairs) {
  const hash = lastValue(envPairs, VARIABLE);
  const isDriven = args.some((word) => /^--remote-debugging-(pipe|port)/.test(word));
  // Chromium takes the flag only with a profile folder, and only its last value.
  if (!hash || !isDriven || !lastValue(args, "--user-data-dir=")) return args;
  const flag = FLAG + [lastValue(args, FLAG), hash].filter(Boolean).join(",");
  const others = args.filter((word) => !String(word).startsWith(FLAG));
  return others.flatMap((word) => (String(word).startsWith("--user-data-dir=") ? [word, flag] : [word]));
}

const { prototype } = require("node:child_process").ChildProcess;
const { spawn } = prototype;
prototype.spawn = function (options) {
  if (options?.args && options.envPairs) options.args = trusting(options.args, options.envPairs);
  return spawn.apply(this, arguments);
};
