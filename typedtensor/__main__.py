"""`python -m typedtensor` is the `typedtensor` command."""

from typedtensor.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
