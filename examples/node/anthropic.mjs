// A weather agent on Anthropic's messages.
import { parseArgs } from "node:util";
import Anthropic from "@anthropic-ai/sdk";

const { values, positionals } = parseArgs({
  options: { stream: { type: "boolean" } },
  allowPositionals: true,
});
const [question = "What is the weather in Paris?"] = positionals;

const weatherTool = {
  name: "get_weather",
  description: "Get the weather in a city.",
  input_schema: { type: "object", properties: { city: { type: "string" } } },
};
const getWeather = ({ city }) => ({ forecast: "rain", celsius: 12 });

const client = new Anthropic();

function ask(messages) {
  const request = { model: "claude-sonnet-5-5", max_tokens: 1024, messages, tools: [weatherTool] };
  if (!values.stream) return client.messages.create(request);
  return client.messages.stream(request).finalMessage();
}

function runTool(call) {
  const content = JSON.stringify(getWeather(call.input));
  return { type: "tool_result", tool_use_id: call.id, content };
}

const messages = [{ role: "user", content: question }];
let message = await ask(messages);
while (message.stop_reason === "tool_use") {
  const results = message.content.filter((block) => block.type === "tool_use").map(runTool);
  messages.push({ role: "assistant", content: message.content });
  messages.push({ role: "user", content: results });
  message = await ask(messages);
}
console.log(message.content.map((block) => block.text ?? "").join(""));
