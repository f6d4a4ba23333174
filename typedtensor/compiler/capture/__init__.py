"""From one run of a function to a graph, its guards and its effects."""
