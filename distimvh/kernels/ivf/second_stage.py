"""The second of two stages: estimating a row from its whole code, as |q|² − 2q·c − 2f·(q·u) and the row's own term."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.ivf.leading import (
    LINE_CODE_AT,
    LINE_FACTOR_AT,
    LINE_ROW_AT,
    SQUARES_AT,
    STEP_AT,
    Codebook,
    SecondStage,
    product_with_words,
)
from distimvh.kernels.jit import step
from distimvh.kernels.rows import LANES


@step
def _line_of(stage: SecondStage, slot: int) -> int:
    return (simd.load_as(stage.homes, slot, np.int64) if stage.homes.size else slot) * stage.lines.shape[1]


@step
def row_at(stage: SecondStage, slot: int) -> int:
    return simd.load_as(stage.lines, _line_of(stage, slot) + LINE_ROW_AT, np.int64)


@step
def fetch_row(stage: SecondStage, slot: int) -> None:
    line = _line_of(stage, slot)
    for i in range(line, line + stage.lines.shape[1] + LINE_CODE_AT, 64):
        simd.prefetch(stage.lines, i)


@step
def fetch_query(book: Codebook, points: np.ndarray, query: int) -> None:
    for i in range(0, book.values.shape[1] >> 1, LANES):
        simd.prefetch(points, query * points.shape[1] + i)


@step
def terms_of(book: Codebook, points: np.ndarray, query: int, list_no: int) -> tuple[np.float64, np.float64]:
    """|q|² − 2q·c; and −2 times the step of the query's words."""
    at, scalars, width = query * points.shape[1], (query + 1) * points.shape[1] - LANES, book.values.shape[1]
    gain = -2 * np.float64(simd.load_as(points, scalars + STEP_AT, np.float32))
    along = np.float64(simd.load_as(book.steps, list_no, np.float32))
    along *= product_with_words(book.values, list_no * width, points, at, width)
    return simd.load_as(points, scalars + SQUARES_AT, np.float64) + gain * along, gain


@step
def whole_estimate(stage: SecondStage, points: np.ndarray, query: int, slot: int, terms: tuple) -> np.float32:
    """The estimate of the row in `slot`, given the `terms_of` the query and the row's list."""
    line, width = _line_of(stage, slot), stage.lines.shape[1] - LINE_CODE_AT
    product = product_with_words(stage.lines, line + LINE_CODE_AT, points, query * points.shape[1], width)
    factor = np.float64(simd.load_as(stage.lines, line + LINE_FACTOR_AT, np.float32))
    return np.float32(terms[0] + simd.load_as(stage.lines, line, np.float64) + terms[1] * factor * product)
