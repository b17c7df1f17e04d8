// Runs one script after another in this process, so that an SDK's slow import is paid once.
// Each line of input is {argv, env}, and each line of output is what the script printed, as JSON.
import { register } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

// Vercel's providers read their base URL as they load, so each run gets them afresh.
const hooks = `export async function resolve(specifier, context, next) {
  const found = await next(specifier, context);
  const isProvider = /^@ai-sdk\\/(openai|anthropic)$/.test(specifier);
  return isProvider ? { ...found, url: found.url + new URL(context.parentURL).search } : found;
}`;
register(`data:text/javascript,${encodeURIComponent(hooks)}`);

let runs = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const { argv, env } = JSON.parse(line);
  const printed = [];
  process.argv = [process.execPath, ...argv];
  process.env = env;
  console.log = (text) => printed.push(text);
  // A module runs once per URL.
  await import(`${pathToFileURL(argv[0])}?run=${runs++}`);
  process.stdout.write(`${JSON.stringify(printed.join("\n"))}\n`);
}
