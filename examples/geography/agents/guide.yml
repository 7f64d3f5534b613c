agent_id: guide
runtime: shell
provider: openai
model: smol
business_function: geography
tool_set: [tokenize]
prompt_set: [capitals]
eval_suite: evals/capitals.yml
features:
  - feature_id: capitals
    description: Names a country's capital.
