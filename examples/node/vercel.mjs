// A weather agent on the Vercel AI SDK, through OpenAI's Responses API or Anthropic's messages.
import { parseArgs } from "node:util";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { values, positionals } = parseArgs({
  options: { model: { type: "string", default: "openai" }, stream: { type: "boolean" } },
  allowPositionals: true,
});
const [prompt = "What is the weather in Paris?"] = positionals;

// A model named by a string would go to Vercel's gateway, whatever the base URL.
const models = { openai: openai("gpt-4o-mini"), anthropic: anthropic("claude-sonnet-5-5") };

const getWeather = tool({
  description: "Get the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => ({ forecast: "rain", celsius: 12 }),
});

const request = {
  model: models[values.model],
  prompt,
  tools: { get_weather: getWeather },
  stopWhen: stepCountIs(5),
};
const result = values.stream ? streamText(request) : await generateText(request);
console.log(await result.text);
