"""Op records, by family. Each holds a rule, a kernel and a gradient."""

import typedtensor.shapes.rules  # noqa: F401  (registers the rules that the records look up)
