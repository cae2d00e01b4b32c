"""`gpudash.settings`."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpudash.backend import settings as backend
from gpudash.backend import torch_access
from gpudash.backend.settings_table import SPECS
from gpudash.model.result import Results
from gpudash.model.settings import Setting, Value


class Settings(Mapping[str, Value | None]):
    """Torch's switches by key. A value is read from torch each time, and is `None` if this build lacks it.

    Reading or writing a value imports torch. A write takes effect at once.
    """

    def __getitem__(self, key: str) -> Value | None:
        return backend.read(key)

    def __setitem__(self, key: str, value: Value) -> None:
        if value is not None or self[key] is not None:  # so that a copy of the mapping can be assigned back
            backend.write(key, value)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in SPECS

    def __iter__(self) -> Iterator[str]:
        return iter(SPECS)

    def __len__(self) -> int:
        return len(SPECS)

    def describe(self) -> Results[Setting]:
        """Each setting with its default, choices, help and risks, as the Settings tab shows it."""
        torch_access.load()
        return self._described()

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def _described(self) -> Results[Setting]:
        values = backend.read_all()
        return Results(backend.describe(key, values, {}) for key in SPECS)

    # Editors and variable inspectors print things unasked, so printing does not import torch.
    def __repr__(self) -> str:
        return repr(self._described())

    def _repr_html_(self) -> str:
        return self._described()._repr_html_()


settings = Settings()
