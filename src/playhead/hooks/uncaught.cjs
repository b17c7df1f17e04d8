// Tells Playhead of the exception that ends a process, since it does not read a terminal.
"use strict";

exports.report = (pipe) =>
  process.on("uncaughtExceptionMonitor", (error) => {
    if (process.listenerCount("uncaughtException") || !require("node:tty").isatty(2)) return;
    const { constants, openSync, writeFileSync } = require("node:fs");
    try {
      // This fails, and does not wait, if Playhead has gone.
      openSync(pipe, constants.O_WRONLY | constants.O_NONBLOCK);
      writeFileSync(pipe, `${error?.stack ?? error}\n`);
    } catch {}
  });
