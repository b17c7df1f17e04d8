// Runs the Vercel AI SDK's example under both of its OpenTelemetry integrations.
// The argument is a JSON object: each run's name, and the example's arguments.
import { createRequire } from "node:module";

const example = new URL("../../examples/node/vercel.mjs", import.meta.url);
const load = (name) => import(createRequire(example).resolve(name));
const { registerTelemetry } = await load("ai");
const { LegacyOpenTelemetry, OpenTelemetry } = await load("@ai-sdk/otel");
const { BatchSpanProcessor, TracerProvider } = await load("@opentelemetry/sdk-trace");
const { OTLPTraceExporter } = await load("@opentelemetry/exporter-trace-otlp-http");

let run;
const providers = Object.entries({ ai: LegacyOpenTelemetry, genai: OpenTelemetry }).map(
  ([name, Integration]) => {
    const batches = new BatchSpanProcessor({ exporter: new OTLPTraceExporter() });
    const onStart = (span) => span.setAttribute("session.id", `${name}-${run}`);
    const session = { onStart, onEnd() {}, async forceFlush() {}, async shutdown() {} };
    const provider = new TracerProvider({ spanProcessors: [session, batches] });
    registerTelemetry(new Integration({ tracer: provider.getTracer("ai") }));
    return provider;
  },
);

for (const [name, options] of Object.entries(JSON.parse(process.argv[2]))) {
  run = name;
  process.argv = [process.execPath, example.pathname, ...options];
  await import(`${example}?run=${name}`);
}
await new Promise(setImmediate);
await Promise.all(providers.map((provider) => provider.shutdown()));
