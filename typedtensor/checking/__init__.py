"""`tt.checked`: tensor annotations, enforced at run time."""

from typedtensor.checking.decorator import checked

__all__ = ["checked"]
