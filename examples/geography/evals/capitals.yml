agent_id: guide
prompt_id: capitals
parameters: { temperature: 0, max_tokens: 32 }
cases:
  - eval_id: france
    feature_id: capitals
    input: What is the capital of France?
    assertions:
      - { type: icontains, value: Paris, safety: true }
  - eval_id: italy
    feature_id: capitals
    input: What is the capital of Italy?
    assertions:
      - { type: icontains, value: Rome, safety: true }
