agent_id: tutor
runtime: python
provider: openai
model: smol
business_function: geography
tool_set: [tokenize]
prompt_set: [lessons]
eval_suite: evals/lessons.yml
