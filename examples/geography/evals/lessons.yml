agent_id: tutor
prompt_id: lessons
parameters: { temperature: 0, max_tokens: 32 }
cases:
  - eval_id: france
    input: What is the capital of France?
    assertions:
      - { type: icontains, value: Paris, safety: true }
