const TIMES = new Set(["start_ns", "at_ns", "expires_at_ns"]);
// These hold the agent's own data, where a field may have any name.
const OPAQUE = new Set([
  "query",
  "request",
  "response",
  "agent_request",
  "agent_response",
  "arguments",
  "result",
  "edits",
  "tool_changes",
  "error",
]);

/** Parse a reply of the API. Its points in time become exact bigints. */
export function parseReply(text: string): unknown {
  const digits = new WeakMap<object, Record<string, string>>();

  function note(this: object, key: string, value: unknown, context?: { source?: string }) {
    if (TIMES.has(key) && context?.source && typeof value === "number") {
      digits.set(this, { ...digits.get(this), [key]: context.source });
    }
    return value;
  }

  function restore(value: unknown): unknown {
    if (typeof value !== "object" || value === null) return value;
    for (const [key, source] of Object.entries(digits.get(value) ?? {})) {
      Object.assign(value, { [key]: BigInt(source) });
    }
    for (const [key, inner] of Object.entries(value)) {
      if (!OPAQUE.has(key)) restore(inner);
    }
    return value;
  }

  return restore(JSON.parse(text, note));
}

/** Null unless `text` is a JSON object. */
export function objectIn(text: string): Record<string, unknown> | null {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}
