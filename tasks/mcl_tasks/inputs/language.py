"""Telling that a text is not in its backbone's language, by how its words break into tokens."""

import re
from typing import Any

ONE_LANGUAGE = 60_000
"""A smaller vocabulary serves one language."""
WORD = re.compile(r"[^\s!-@\[-`{-~]+")
"""Anything but spaces, and ASCII's digits and punctuation."""


def foreign_texts(texts: list[str], tokenizer: Any) -> list[str]:
    words = {text: WORD.findall(text) for text in texts}
    distinct = list({word for each in words.values() for word in each})
    if not distinct or tokenizer.vocab_size >= ONE_LANGUAGE:
        return []
    # Some tokenizers know a word only with the space before it.
    tokens = tokenizer([f" {word}" for word in distinct], add_special_tokens=False).input_ids
    pieces = dict(zip(distinct, tokens, strict=True))
    unknown = tokenizer.unk_token_id
    return [text for text in texts if _is_foreign([pieces[word] for word in words[text]], unknown)]


def _is_foreign(words: list[list[int]], unknown: int | None) -> bool:
    """Each word is given as its tokens. One or two rare words are no sign, unless they shatter as Chinese does."""
    pieces = [piece for word in words for piece in word]
    broken = sum(len(word) > 1 or unknown in word for word in words)
    many_unknown = sum(piece == unknown for piece in pieces) > len(words) / 3
    many_broken = broken >= 3 and broken > len(words) / 3 and len(pieces) >= 1.4 * len(words) + 1
    shattered = broken > len(words) / 3 and len(pieces) > 3 * len(words)
    return many_unknown or many_broken or shattered
