- id: typedtensor
  name: typedtensor check
  description: Check the shapes and dtypes in Python files and notebooks.
  # mypy has to see the project's dependencies, so this is the command from the project's own environment.
  entry: typedtensor check
  language: system
  types_or: [python, jupyter]
  require_serial: true
