// A weather agent on OpenAI's chat completions.
import { parseArgs } from "node:util";
import OpenAI from "openai";

const { values, positionals } = parseArgs({
  options: { stream: { type: "boolean" } },
  allowPositionals: true,
});
const [question = "What is the weather in Paris?"] = positionals;

const weatherTool = {
  name: "get_weather",
  description: "Get the weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } } },
};
const getWeather = ({ city }) => ({ forecast: "rain", celsius: 12 });

const { completions } = new OpenAI().chat;

async function ask(messages) {
  const tools = [{ type: "function", function: weatherTool }];
  const request = { model: "gpt-4o-mini", messages, tools };
  if (!values.stream) return (await completions.create(request)).choices[0].message;
  return completions.stream({ ...request, stream_options: { include_usage: true } }).finalMessage();
}

const messages = [{ role: "user", content: question }];
let message = await ask(messages);
while (message.tool_calls?.length) {
  messages.push(message);
  for (const call of message.tool_calls) {
    const result = getWeather(JSON.parse(call.function.arguments));
    messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
  }
  message = await ask(messages);
}
console.log(message.content);
