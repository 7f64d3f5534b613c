"""The tutor: it asks the model through its deployed prompt, and counts the answer's tokens with a shared tool."""

import asyncio

import crewbus


async def main() -> None:
    async with crewbus.connect() as bus:
        question = "What is the capital of France?"
        answer = await bus.ask("openai:smol", question, prompt_id="lessons", parameters={"max_tokens": 32})
        tokenized = await bus.call_tool("tokenize", {"content": answer["content"]})
        print(f"{answer['content']} ({len(tokenized['tokens'])} tokens, by {answer['prompt_version']})")


asyncio.run(main())
