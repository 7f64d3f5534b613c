tool_id: tokenize
version: 1
description: Splits a text into the model's tokens.
pattern: api
method: post
url: http://127.0.0.1:8080/tokenize
input_schema: { type: object, required: [content] }
output_schema: { type: object, required: [tokens] }
