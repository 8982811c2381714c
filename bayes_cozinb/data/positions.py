"""Genomic positions, as numbers that are equal when the positions are."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_cozinb.errors import InputError

NO_POSITION = -1


def parse_positions(texts: pa.Array) -> pa.Array:
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        texts = pc.utf8_trim_whitespace(texts)
    plain = pc.match_substring_regex(texts, r"^[0-9]{1,18}$")
    positions = pc.if_else(plain, texts, "0").cast(pa.int64()).to_numpy().copy()
    others = texts.filter(pc.invert(plain)).dictionary_encode()
    numbers = np.array([_position(text) for text in others.dictionary.to_pylist()], dtype=np.int64)
    positions[~plain.to_numpy(zero_copy_only=False)] = numbers[others.indices.to_numpy()]
    return pa.array(positions)


def _position(text: str) -> int:
    if re.fullmatch(r"\d{1,3}([,.'’\s]\d{3}){1,4}", text):  # noqa: RUF001
        return int(re.sub(r"\D", "", text))
    if re.fullmatch(r"\d{1,12}[.,]0+|\d(\.\d+)?e\+?0?\d", text):  # as pandas and R write whole numbers
        return round(float(text.replace(",", ".")))
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text):
        raise InputError(
            f"A spreadsheet has rounded the position {text}; use the original file, "
            "or count every row with columns={'position': None}."
        )
    if not re.search(r"\d", text):
        return NO_POSITION
    return int(pd.util.hash_array(np.array([text], dtype=object))[0] >> 1)  # such as chr7:140453136
