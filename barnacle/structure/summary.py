"""One table for the predictions of a file of separate sequences."""

import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from barnacle.structure.confidence import in_words
from barnacle.structure.folder import SUMMARY_ENDING, place_files
from barnacle.structure.prediction import Prediction, one_line


class Summary:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.input = ""

    def add(self, files: str, prediction: Prediction) -> None:
        from barnacle.io.table_writing import inert

        self.input = prediction.source.input
        self.rows.append(
            {
                "name": inert(one_line(prediction.source.query)),
                "files": inert(files),
                "length": len(prediction.query),
                "family": inert(prediction.source.family) or None,
                "effective_depth": round(prediction.effective_depth, 1),
                "confidence": round(prediction.confidence, 2),
                "in_words": in_words(prediction.confidence),
                "base_pairs": len(prediction.secondary.pairs),
                "pseudoknots": sum(each.group.pseudoknot for each in prediction.interactions),
                "likely_interactions": sum(each.probability >= 0.5 for each in prediction.interactions),
                "sequence": prediction.query,
                "structure": prediction.secondary.dot_bracket(),
                "alternative": prediction.source.alternative or None,
            }
        )

    def save(self, folder: Path, name: str, keep: Collection[Path]) -> Path:
        import polars as pl

        table = pl.DataFrame(self.rows, infer_schema_length=None).write_csv(separator="\t").encode()
        record = {"input": self.input, "summary_crc32": zlib.crc32(table)}
        return place_files(folder, name, {SUMMARY_ENDING: table}, record, keep)[SUMMARY_ENDING]
