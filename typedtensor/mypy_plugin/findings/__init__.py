"""The evaluator's findings, as mypy reports and caches them."""
