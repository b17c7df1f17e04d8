import asyncio

import openai

import playhead


def test_one_runner_serves_one_block_after_another(upstream):
    async def ask():
        async with openai.AsyncOpenAI(max_retries=0) as client:
            question = [{"role": "user", "content": "Hello."}]
            answer = await client.chat.completions.create(model="gpt-4o", messages=question)
        return answer.choices[0].message.content

    with playhead.record("first"):
        recorded = asyncio.run(ask())
    with playhead.replay("first"):
        runner = asyncio.Runner()
        assert runner.run(ask()) == recorded
    with runner, playhead.record("second"):
        assert runner.run(ask()).startswith("You said: Hello.")
