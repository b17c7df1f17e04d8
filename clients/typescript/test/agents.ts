/** The same weather agent on each API: ask, run the tool, ask again. */

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import type { Replay } from "playhead";

export type Handle = Pick<Replay, "openaiOptions" | "anthropicOptions">;
export interface Task {
  stream?: boolean;
  question?: string;
  tool?: () => unknown;
}

const QUESTION = "What is the weather in Paris?";
const name = "get_weather";
const parameters = { type: "object" as const, properties: { city: { type: "string" } } };
const runTool = async ({ tool }: Task) =>
  JSON.stringify(tool ? await tool() : { forecast: "rain" });

export async function chat(handle: Handle, task: Task = {}): Promise<string> {
  const { completions } = new OpenAI(handle.openaiOptions()).chat;
  const messages: OpenAI.ChatCompletionMessageParam[] = [
    { role: "user", content: task.question ?? QUESTION },
  ];
  const tools = [{ type: "function" as const, function: { name, parameters } }];
  for (;;) {
    const request = { model: "gpt-4o-mini", messages, tools };
    const { choices } = task.stream
      ? await completions
          .stream({ ...request, stream_options: { include_usage: true } })
          .finalChatCompletion()
      : await completions.create(request);
    const { content, tool_calls } = choices[0]!.message;
    if (!tool_calls?.length) return content!;
    messages.push({ role: "assistant", content, tool_calls });
    messages.push({ role: "tool", tool_call_id: tool_calls[0]!.id, content: await runTool(task) });
  }
}

export async function responses(handle: Handle, task: Task = {}): Promise<string> {
  const api = new OpenAI(handle.openaiOptions()).responses;
  const tools = [{ type: "function" as const, name, parameters, strict: false }];
  let input: string | OpenAI.Responses.ResponseInput = task.question ?? QUESTION;
  let previous: string | undefined;
  for (;;) {
    const request = { model: "gpt-4o-mini", input, tools, previous_response_id: previous };
    const answer: OpenAI.Responses.Response = task.stream
      ? await api.stream(request).finalResponse()
      : await api.create(request);
    const call = answer.output.find((item) => item.type === "function_call");
    if (!call) return answer.output_text;
    previous = answer.id;
    input = [{ type: "function_call_output", call_id: call.call_id, output: await runTool(task) }];
  }
}

export async function anthropic(handle: Handle, task: Task = {}): Promise<string> {
  const api = new Anthropic(handle.anthropicOptions()).messages;
  const messages: Anthropic.MessageParam[] = [{ role: "user", content: task.question ?? QUESTION }];
  const tools = [{ name, input_schema: parameters }];
  for (;;) {
    const request = { model: "claude-sonnet-5-5", max_tokens: 1024, messages, tools };
    const { content } = task.stream
      ? await api.stream(request).finalMessage()
      : await api.create(request);
    const call = content.find((block) => block.type === "tool_use");
    if (!call) return content.map((block) => (block.type === "text" ? block.text : "")).join("");
    const result = { tool_use_id: call.id, content: await runTool(task) };
    messages.push({ role: "assistant", content });
    messages.push({ role: "user", content: [{ type: "tool_result", ...result }] });
  }
}
