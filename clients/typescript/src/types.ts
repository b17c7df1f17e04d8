/**
 * The bodies of the HTTP API, under the API's own names.
 * A point in time is a bigint: nanoseconds since 1970 do not fit a number. A duration does.
 */

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };
export type Outcome = "success" | "failure" | "unknown";
export type Mode = "strict" | "loose";
export type Cut = "agent" | "provider";
export type VolatileKind = "date" | "time" | "uuid" | "path" | "duration";
export type Results = "strict" | "recorded";
export type ChangeKind = "input" | "decision" | "config" | "structure";

export type Edit = { step: number; response: unknown } | { step: number; tool_result: unknown };

export interface NewReplay {
  run: string;
  mode?: Mode | undefined;
  ignore?: readonly string[] | undefined;
  volatile?: readonly VolatileKind[] | undefined;
  results?: Results | undefined;
  edits?: readonly Edit[] | undefined;
  live_after?: number | null | undefined;
  /** The server itself calls the provider past the live point. */
  live?: boolean | undefined;
  model?: string | undefined;
  system?: string | undefined;
  save?: boolean | undefined;
  name?: string | undefined;
}

/** Paths, to be put after the server's URL. */
export interface BaseUrls {
  openai: string;
  anthropic: string;
  gemini: string;
}

export interface SessionMade {
  id: string;
  run: string;
  expires_at_ns: bigint;
  base_urls: BaseUrls;
}

export interface RecordingMade extends SessionMade {
  trace_id: string;
}

/** Something that a run's trace lacks. */
export interface Gap {
  steps: number[];
  part: "request" | "tools" | "answer" | "result" | "proof";
  what: string;
  effect: string;
  /** Names the setting that would keep it. */
  remedy: string;
}

export interface ReplayMade extends SessionMade {
  mode: Mode;
  steps: number;
  llm_steps: number;
  unreadable_tool_steps: number[];
  /** Absent if nothing is lacking. */
  gaps?: Gap[];
  /** A replay is to send none of the agent's writes. Absent only for the oldest runs. */
  holds_writes?: boolean;
  /** The run has outside calls or a workspace. With `base_urls` alone, its tools act again. */
  must_attach?: boolean;
  fork_id?: string;
  fork?: ForkMade;
}

export interface ForkMade {
  id: string;
  parent: string;
  step: number;
  edits: Edit[];
  live_after: number | null;
  /** For the spans of an agent that is traced. */
  attributes: Record<string, string | number>;
  /** Null if the fork is not kept. */
  run: string | null;
  /** That run's. */
  trace_id: string | null;
}

export interface Difference {
  message: number | null;
  role: string | null;
  field: string;
  at_char: number | null;
  recorded: string | null;
  got: string | null;
  /** Both texts, in a replay's status, where an excerpt is cut short. */
  whole?: [recorded: string, got: string];
}

export interface ReplayStatus {
  id: string;
  run: string;
  mode: Mode;
  served: number;
  remaining: number;
  /** The model steps that the agent must still ask for: all, or in a fork those up to the cut. */
  owed: number[];
  diverged: { step: number | null; difference: Difference | null; message: string } | null;
  exhausted_calls: number;
  /** The sources of the secrets for which an answer or a tool result held a marker. */
  masked: string[];
  /** The tool steps whose results were not the recorded ones, and were not compared. */
  drifted: number[];
  /** A fork's live calls. `error` says why the newest failed, if it did. */
  live: { calls: number; failed: number; error: string | null } | null;
  /** The HTTP and MCP calls of the agent's tools. */
  outside: {
    served: number;
    live: number;
    denied: { fate: "refused" | "withheld"; name: string; reason: string; times: number }[];
    /** The recorded writes that the tools have not asked for. */
    unasked_writes: { step: number; name: string }[];
  };
  calls: { step: number; matched: boolean; at_ns: bigint; renamed: boolean }[];
  expires_at_ns: bigint;
}

export interface ToolAnswer {
  step: number;
  tool: string;
  arguments: Json;
  result: Json;
  edited: boolean;
  /** What the tool raised in place of a result. */
  error: { type: string; message: string; args: Json[] } | null;
}

export interface Rewritten {
  path: string;
  /** JSON text, to be sent as it is. */
  body: string;
  /** What had to be left out of the request. */
  dropped: string[];
}

export interface LiveCall {
  provider: "openai" | "anthropic" | "gemini";
  path: string;
  /** As the agent sent it, before `rewrite`. */
  request: Uint8Array;
  status: number | null;
  response?: Uint8Array;
  method?: string;
  request_type?: string;
  response_type?: string;
  duration_ms?: number;
  cut?: Cut | null;
  retry?: boolean;
}

export interface Summary {
  run: string;
  trace_id: string;
  steps: number;
  tokens: number | null;
  cost_usd: number | null;
  duration_ns: number;
  errors: number;
  outcome: Outcome;
  start_ns: bigint;
  input: string;
  parent: string | null;
  /** How many answers were given before a change to their question. */
  stale_steps: number;
  outside_calls: number;
  /** Where `cost_usd` is null, but some steps have a cost. */
  at_least: { cost_usd: number; unknown_steps: number[] } | null;
  /** Only for a fork: what its live calls cost, and what its replayed ones had cost. */
  paid: Pick<Summary, "cost_usd" | "at_least"> | null;
  saved: Pick<Summary, "cost_usd" | "at_least"> | null;
}

export interface Goldens {
  runs: Summary[];
}

export interface RunPage {
  runs: Summary[];
  next_cursor: string | null;
}

/** An HTTP request that is not a model call, or an MCP request. */
export interface OutsideCall {
  protocol: "http" | "mcp";
  name: string;
  /** The host, or the MCP server. */
  target: string;
  method: string;
  /** The URL without its query, or the MCP tool, prompt or resource. */
  address: string;
  writes: boolean;
  status: "ok" | "error" | "cut" | "too_large" | "refused" | "withheld";
  http_status: number | null;
  source: "live" | "recorded" | "edited";
  start_ns: bigint;
  duration_ns: number;
  query: Record<string, Json>;
  request: Json;
  /** JSON or text, and null if it is empty or binary. For MCP, the result or the error. */
  response: Json;
  response_bytes: number;
  content_type: string | null;
  /** The bodies that are given only as the start of their text. */
  clipped: ("request" | "response")[];
}

export interface Step {
  index: number;
  kind: "llm" | "tool" | "agent";
  name: string;
  model: string | null;
  tool: string | null;
  status: "ok" | "error" | "cut" | "pending" | "lost";
  source: "live" | "recorded" | "edited";
  /** In a fork, `request` and `response` are the provider's side. */
  request: Json;
  response: Json;
  tokens: number | null;
  cost_usd: number | null;
  start_ns: bigint;
  duration_ns: number | null;
  error: string | null;
  cut: Cut | null;
  attempts: { status: number | null; cut: Cut | null; duration_ns: number }[];
  input_tokens?: number;
  output_tokens?: number;
  method?: string;
  path?: string;
  http_status?: number;
  streamed?: boolean;
  output?: string;
  continues?: number;
  agent_request?: Json;
  agent_response?: Json;
  dropped?: string[];
  stale?: boolean;
  otel_trace_id?: string;
  /** The calls that a tool made. */
  outside: OutsideCall[];
  /** What it changed in the workspace, if the run has one. */
  files?: FileChange[];
}

export type FileChangeKind = "added" | "deleted" | "changed";

export interface FileChange {
  path: string;
  change: FileChangeKind;
  lines_added: number;
  lines_removed: number;
  /** Empty for a binary or large file, and where only its place or mode changed. */
  patch: string;
}

/** A file that two runs left differently. Null is for a run that did not change it. */
export interface FileDifference {
  path: string;
  a: FileChangeKind | null;
  b: FileChangeKind | null;
  patch: string;
}

/** Marks a fork that is one of many in an experiment. */
export interface Trial {
  experiment: string;
  kind: "blame" | "edited" | "unedited";
  /** Absent if the trial never ended. */
  verdict?: { passed: boolean | null; spent: { calls: number; usd: number; estimated: boolean } };
}

export interface Origin {
  id: string;
  parent: string;
  step: number;
  live_after: number | null;
  edits?: number;
  ancestors?: { run: string; trace_id: string }[];
  model?: string;
  is_try?: boolean;
  trial?: Trial;
  tried?: { steps: number; overrides: Json; otel_trace_id?: string; stopped?: string };
}

export interface Tape {
  run: string;
  trace_id: string;
  outcome: Outcome;
  fork: Origin | null;
  summary: Summary;
  gaps: Gap[];
  /** Where it does not, its replays let outside calls pass. */
  captures_outside: boolean;
  /** The outside calls that no tool step made. Only the first page has them. */
  outside: OutsideCall[];
  next_cursor: string | null;
  steps: Step[];
}

/** The second run less the first; null where either is unknown. */
export interface Delta {
  steps: number;
  tokens: number | null;
  cost_usd: number | null;
  duration_ns: number;
  errors: number;
}

export interface Aligned {
  op: "same" | "changed" | "insert" | "delete";
  why: ChangeKind | null;
  a: number | null;
  b: number | null;
  /** A change in the steps that it builds on accounts for it. */
  consequence: boolean;
  /** A fork's edit is what changed it. */
  edited: boolean;
  /** The outside calls that only one of two tool steps made. */
  outside: { a: string[]; b: string[] } | null;
}

export interface Divergence {
  a: number | null;
  b: number | null;
  kind: ChangeKind;
  explanation: string;
  difference: Difference | null;
}

export interface Diff {
  a: Summary;
  b: Summary;
  aligned: Aligned[];
  first_divergence: Divergence | null;
  delta: Delta;
  files: FileDifference[];
  /** Among the outside calls that no tool step made. */
  outside: Aligned["outside"];
}

export interface ForkSummary {
  run: string;
  fork_id: string;
  fork_step: number;
  outcome: Outcome;
  /** Of the live calls. */
  cost_usd: number | null;
  at_least: Summary["at_least"];
  saved_at_least: Summary["at_least"];
  /** What the replayed calls had cost. */
  saved_usd: number | null;
  first_divergence: Divergence | null;
  delta: Delta;
  diverged_before_cut: boolean;
  /** The verdict on a trial that counts. */
  passed: boolean | null;
}

export interface Forks {
  parent: string;
  forks: ForkSummary[];
}

export type Subject =
  | { kind: "session"; session_id: string }
  | { kind: "trace"; trace_id: string }
  | { kind: "project" };

export interface Erasure {
  id: string;
  runs: string[];
}

export interface TryOverrides {
  /** `PROVIDER:NAME` calls another provider. */
  model?: string;
  systemPrompt?: string;
  temperature?: number;
  maxTokens?: number;
  /** Another conversation for `step`, or else for the first step. */
  messages?: readonly { role: string; content: string }[];
  step?: number;
  allowHostedTools?: boolean;
  /** By step: each replaces that step's system prompt, wherever it is used. */
  systemPrompts?: Record<number, string>;
  /** The rest go to the provider as parameters. */
  [parameter: string]: unknown;
}

export interface TrySide {
  model: string;
  output: string;
  tool_calls: { name: string; arguments: Json }[];
  error: string | null;
  tokens: number | null;
  cost_usd: number | null;
  latency_ns: number;
  stop_reason: "token_limit" | "filtered" | "refusal" | null;
}

export interface TryTotal {
  tokens: number | null;
  cost_usd: number | null;
  at_least: { cost_usd: number; unknown_steps: number[] } | null;
  median_latency_ns: number;
}

export interface TryStep {
  /** In the original. */
  step: number;
  replay_step: number;
  /** Its tool calls changed, or where neither side makes any, its text. */
  decision_changed: boolean;
  original: TrySide;
  replay: TrySide;
  word_diff: { op: "same" | "delete" | "insert"; text: string }[];
  tool_changes: { op: "added" | "dropped" | "changed"; name: string; a: Json; b: Json }[];
  delta: { tokens: number | null; cost_usd: number | null; latency_ns: number };
  /** What could not be carried over. */
  dropped: string[];
}

export interface TryResult {
  traceId: string;
  replayTraceId: string;
  original: Summary & { output: string };
  replay: Summary & { output: string };
  diff: Diff & {
    first_changed_step: number | null;
    steps: TryStep[];
    totals: { decisions_kept: number; tool_calls_kept: number; original: TryTotal; replay: TryTotal };
    verdict: string;
  };
}
