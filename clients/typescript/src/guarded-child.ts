/** Loaded first by a Node child that got `env()` where the `playhead` command is missing. */

import { refuseWrites, SPARED } from "./write-guard.js";

const given = process.env[SPARED];
// What this process starts is a tool's program, not the agent.
delete process.env[SPARED];
if (given) refuseWrites(() => JSON.parse(given));
