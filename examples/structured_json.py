"""Asks a served model for JSON that follows a schema.

vllm serve MODEL --tokenizer-mode logos    # or mitre, tiktoken, sentencepiece
python examples/structured_json.py http://localhost:8000/v1
"""

import sys
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel, ConfigDict


class Review(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sentiment: Literal["very good", "mixed", "very bad"]
    would_return: bool


url = sys.argv[1] if len(sys.argv) > 1 else "http://localhost:8000/v1"
client = OpenAI(base_url=url, api_key="none")
completion = client.completions.create(
    model=client.models.list().data[0].id,
    prompt="Review: The soup was hot and the staff were kind.\nAs JSON:",
    max_tokens=200,
    temperature=0,
    extra_body={"structured_outputs": {"json": Review.model_json_schema()}},
)
print(Review.model_validate_json(completion.choices[0].text).model_dump_json())
