"""The types that calls give. Only declared dims are in them: any other is `Any`, and the evaluator's to follow."""
