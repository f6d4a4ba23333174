"""From PyTorch's spellings to ours. `table` and `names` need only the standard library; the rest needs LibCST."""
