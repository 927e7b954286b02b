"""Formatting of the text that ``NestedVarianceAnalyzer.summary`` returns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.reports import LINE_WIDTH, SummaryText, wrap_paragraph
from .results import format_list

# A table with more rows is truncated `_N_ROWS_AFTER_BEST` rows after the selected model, except
# for its last row.
_MAX_UNTRUNCATED_ROWS = 20
_N_ROWS_AFTER_BEST = 5
# If the refitted variance decreases at more steps than this, one sentence lists them all.
_MAX_ITEMIZED_DECREASES = 4
_COLUMN_FORMATS = {
    "df": "d",
    "bias": ".7g",
    "r2": ".3f",
    "variance": ".4g",
    "prediction_variance": ".4g",
    "p_value": ".2g",
}


class SummaryMetadata(NamedTuple):
    """The content of the summary that is not in the results table."""

    heading: str
    #: The column of the results table that selected the model.
    criterion_column: str
    model_description: str
    notes: list[str]


def format_summary(
    results: pd.DataFrame, best_index: int, metadata: SummaryMetadata
) -> SummaryText:
    """Return the heading, the main columns of ``results`` and the notes as one string."""
    paragraphs = map(wrap_paragraph, _format_notes(results, best_index, metadata))
    table_lines = _format_table(results, best_index, metadata.criterion_column)
    return SummaryText("\n".join([metadata.heading, "", *table_lines, "", *paragraphs]))


def _format_table(results: pd.DataFrame, best_index: int, criterion_column: str) -> Iterator[str]:
    """Yield the lines of the table. A term name that would overflow its row gets its own line."""
    n_models = len(results)
    last_index = n_models - 1
    max_index = last_index if n_models <= _MAX_UNTRUNCATED_ROWS else best_index + _N_ROWS_AFTER_BEST
    indices = [k for k in range(last_index) if k <= max_index] + [last_index]
    columns = [
        [name, *("-" if np.isnan(x) else format(x, spec) for x in results[name][indices])]
        for name, spec in (_COLUMN_FORMATS | {criterion_column: ".6g"}).items()
    ]
    aligned = ([cell.rjust(2 + max(map(len, column))) for cell in column] for column in columns)
    rows = list(map("".join, zip(*aligned, strict=True)))
    index_width = len(str(last_index))
    labels = [" " * (index_width + 3) + "term"] + [
        f"{k:{index_width}} {'*' if k == best_index else ' '} {results['term'][k]}" for k in indices
    ]
    label_width = max(len(label) for label in labels if len(label + rows[0]) <= LINE_WIDTH)
    for index, label, row in zip([None, *indices], labels, rows, strict=True):
        if index == last_index and len(indices) < n_models:
            yield f"... {n_models - len(indices)} more in results_"
        if len(label) <= label_width:
            yield label.ljust(label_width) + row
        else:
            yield f"{label}\n{' ' * label_width}{row}"


def _format_notes(
    results: pd.DataFrame, best_index: int, metadata: SummaryMetadata
) -> Iterator[str]:
    """Yield sentences on the selected model, the diagnostics and decreases in refitted variance."""
    column = metadata.criterion_column
    criterion_name = "cross-validation" if column == "validation_loss" else column.upper()
    yield f"* Chosen by {criterion_name}: model {best_index}, {metadata.model_description}."
    if best_index:
        null_and_best = results.loc[[0, best_index], ["bias", "variance", "prediction_variance"]]
        changes = (
            f"{name} from {before:{_COLUMN_FORMATS[name]}} to {after:{_COLUMN_FORMATS[name]}}"
            for name, (before, after) in null_and_best.dropna(axis=1).items()
        )
        yield f"Its terms take {', '.join(changes)}."
    yield from metadata.notes

    variance = results["variance_refit"].to_numpy()
    steps = [k for k in range(1, len(variance)) if variance[k] < variance[k - 1] * (1 - 1e-9)]
    if len(steps) > _MAX_ITEMIZED_DECREASES:
        yield f"The refitted variance falls at steps {format_list(steps)}."
        return
    for k in steps:
        change = f"by {100 - 100 * variance[k] / variance[k - 1]:.3g}% to {variance[k]:.4g}"
        yield f"The refitted variance falls at step {k} ({results['term'][k]}), {change}."
