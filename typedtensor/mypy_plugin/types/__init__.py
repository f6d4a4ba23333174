"""mypy's types: finding ours, and turning them into what rules work on and back."""
