"""Whether Python gets items back as integers or as text."""

import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias
from uuid import UUID

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.ids import INTEGER
from driftrec.store.vocabulary import Vocabulary

Id: TypeAlias = str | int
IdKind: TypeAlias = Literal["text", "integer"]

_is_integer = re.compile(INTEGER).fullmatch


class ItemIds(dict[int, Id]):
    """Maps an item's slot to its id, decoding each once. The first item fixes `kind`, unless it is given."""

    def __init__(self, vocabulary: Vocabulary, kind: IdKind | None) -> None:
        if kind not in (None, "text", "integer"):
            raise SettingError(f'item_ids must be "text" or "integer", not {quoted(kind)}.')
        self.vocabulary = vocabulary
        self.kind = kind

    def __missing__(self, item: int) -> Id:
        (text,) = self.vocabulary.texts.get([item])
        self[item] = int(text) if self.kind == "integer" and _is_integer(text) else text
        return self[item]

    def admit(self, item: object, text: str) -> None:
        """Check an item that is about to be learned."""
        if self.kind is None:
            self.kind = "text" if isinstance(item, str | UUID) else "integer"
        elif self.kind == "integer" and type(item) is not int and not _is_integer(text):
            raise _refusal(text)

    def kind_after(self, columns: Iterable[Any]) -> IdKind | None:
        """The kind once these columns of items are learned. Raises if they cannot be."""
        kind = self.kind
        for items in columns:
            kind = kind or ("integer" if items.dtype.is_integer() else "text")
            if kind == "text":
                break
            if not items.dtype.is_integer():
                texts = items.filter(~items.str.contains(INTEGER))
                if len(texts):
                    raise _refusal(texts[0])
        return kind


def _refusal(text: str) -> InputError:
    return InputError(
        f"This model's items are integers, and {quoted(text)} is not one. "
        'To mix the two, create it with Recommender(item_ids="text").'
    )
