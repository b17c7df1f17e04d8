/// <reference lib="esnext.disposable" preserve="true" />
export { Playhead, Playhead as Client } from "./client.js";
export type { ClientOptions, ReplayOptions, RunQuery } from "./client.js";
export { PlayheadError, TapeMismatch } from "./errors.js";
export type { Fork, ForkOptions } from "./fork.js";
export type { ProviderOptions } from "./providers.js";
export type { Recording } from "./recording.js";
export type { Replay } from "./replay.js";
export type { SdkOptions } from "./session.js";
export type * from "./types.js";
