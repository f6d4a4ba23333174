"""The graph, and what it means to run one."""
