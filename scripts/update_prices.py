#!/usr/bin/env python3
"""Makes the built-in table of prices, `services/usage/prices/table.json`, from pydantic's `genai-prices` package.

Run it with the newest release of that package, and commit what it writes:

    uv run --upgrade --with genai-prices scripts/update_prices.py

The table lists each model's names in full. The package's own patterns also match names that only resemble a model's,
and a wrong price is worse than none.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

PACKAGE = "genai-prices"
FOLDER = Path(__file__).resolve().parent.parent / "services/usage/prices"

# For each of the package's providers, the names that are taken from it. These are names that only the vendor's own API
# answers to. A model with open weights may run anywhere under the same name, and often for nothing.
NAMES_BY_PROVIDER = {
    "anthropic": r"claude-.+",
    "openai": r"(gpt-(?!oss)|chatgpt-|codex-).+|o\d(-.+)?",
    "google": r"gemini-.+",
    "x-ai": r"grok-.+",
    "deepseek": r"deepseek-(chat|reasoner|flash|v4-flash|v4-pro)",
    "mistral": r".+-latest",
    "aws": r"([a-z-]+\.)?(anthropic|amazon|openai|meta|mistral|deepseek|qwen)\..+",
}
# Audio and images have rates of their own, which counts of text tokens cannot show.
NOT_TEXT = re.compile(r"audio|image|realtime|transcribe|tts|voice|live|voxtral|banana|ocr")
# Bedrock ends an id with a version, such as `-v1:0`.
BEDROCK_VERSION = re.compile(r"(-v\d+)?:\d+$|-v\d+$")
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def literal_names(clause: Any) -> Iterator[str]:
    """The texts in one of the package's patterns."""
    for field in ["equals", "starts_with", "contains"]:
        if hasattr(clause, field):
            yield getattr(clause, field).lower()
    for part in getattr(clause, "or_", []) + getattr(clause, "and_", []):
        yield from literal_names(part)


def names_of(model: Any, provider: Any) -> list[str]:
    """The names that the package resolves to this model, without a version from Bedrock."""
    names = set()
    for name in [model.id.lower(), *literal_names(model.match)]:
        is_wanted = re.fullmatch(NAMES_BY_PROVIDER[provider.id], name) and name[-1].isalnum()
        if is_wanted and not NOT_TEXT.search(name) and provider.find_model(name) is model:
            names.add(BEDROCK_VERSION.sub("", name) if provider.id == "aws" else name)
    return sorted(names)


def rates_for(prices: Any, input_tokens: int) -> dict[str, float]:
    """The rates of a call with this much input."""
    rates = {}
    for name, field in RATES.items():
        rate = getattr(prices, field, None)
        if rate is not None and hasattr(rate, "tiers"):
            reached = [tier.price for tier in rate.tiers if input_tokens > tier.start]
            rate = reached[-1] if reached else rate.base
        if rate is not None:
            rates[name] = float(rate)
    return rates


def to_period(prices: Any, start: date | None) -> Json:
    period: Json = {"from": start.isoformat()} if start else {}
    period["rates"] = rates_for(prices, 0)
    tiers = [tier for field in RATES.values() for tier in getattr(getattr(prices, field, None), "tiers", [])]
    if tiers:
        # The table has room for one threshold, and this fails if a model ever has more.
        [threshold] = {tier.start for tier in tiers}
        period["long_context"] = {"above_tokens": threshold, "rates": rates_for(prices, threshold + 1)}
    return period


def periods_of(model: Any) -> list[Json]:
    """The model's prices, oldest first. Prices for certain hours of the day are left out."""
    if not isinstance(model.prices, list):
        return [to_period(model.prices, None)]

    periods = []
    for conditional in model.prices:
        start = getattr(conditional.constraint, "start_date", None)
        if start or conditional.constraint is None:
            periods.append(to_period(conditional.prices, start))
    return sorted(periods, key=lambda period: period.get("from", ""))


def collect_models() -> list[Json]:
    models = []
    for provider in import_module("genai_prices.data").providers:
        if provider.id not in NAMES_BY_PROVIDER:
            continue
        for model in provider.models:
            names = names_of(model, provider)
            periods = periods_of(model) if names else []
            if periods and all({"input", "output"} <= period["rates"].keys() for period in periods):
                models.append({"id": model.id, "names": names, "periods": periods})
    return models


def main() -> None:
    package = metadata.distribution(PACKAGE)
    models = collect_models()
    # One model on each line keeps the diff of a refresh easy to read.
    lines = ",\n".join(json.dumps(model, separators=(",", ":")) for model in models)
    today = datetime.now(UTC).date()
    table = f'{{"source":"{PACKAGE} {package.version}","date":"{today}","models":[\n{lines}\n]}}\n'
    (FOLDER / "table.json").write_text(table)

    credit = f"table.json is made from the data of {PACKAGE} (https://github.com/pydantic/genai-prices).\n\n"
    licence = package.read_text("licenses/LICENSE")
    assert licence, "the package has no licence file"
    (FOLDER / "LICENSE").write_text(credit + licence)
    print(f"{len(models)} models from {PACKAGE} {package.version}")


if __name__ == "__main__":
    main()
