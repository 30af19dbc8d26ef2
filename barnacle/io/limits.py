"""The largest inputs that are accepted. Each lies above what people bring; past it, the answer is a quick refusal."""

MAX_LENGTH = 6000  # nt of a query; the human 28S rRNA has about 5,070
MAX_COLUMNS = 1_000_000  # of one row or sequence, gaps included
MAX_DEPTH = 2_000_000  # rows of one alignment
MAX_ALIGNMENT_BYTES = 4 * 2**30  # of one alignment, uncompressed
MAX_WHOLE_BYTES = 2**28  # uncompressed, of a format that is parsed whole: a structure or a workbook
MAX_XML_BYTES = 2**25  # RNA Framework writes a file for each transcript
MAX_LINE = 2**24  # characters


def too_large() -> str:
    return f"an alignment may have up to {MAX_DEPTH:,} rows and {MAX_ALIGNMENT_BYTES / 2**30:g} GiB"
