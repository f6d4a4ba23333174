"""The type variables that the signatures share."""

from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from typedtensor.shapes.aliases import Dim, Shape

S = TypeVar("S", bound=Shape, default=Any)
E = TypeVar("E", default=Any)

OtherShape = TypeVar("OtherShape", bound=Shape)
OtherDType = TypeVar("OtherDType")
Size = TypeVar("Size", bound=Dim)

if TYPE_CHECKING:

    class DTypeOf(np.dtype[Any], Generic[E]):  # type: ignore[misc]
        """The static type of `t.dtype`: a NumPy dtype that remembers which marker it stands for."""

else:

    class DTypeOf(Generic[E]):
        pass


DTypeLike: TypeAlias = type[OtherDType] | DTypeOf[OtherDType]
