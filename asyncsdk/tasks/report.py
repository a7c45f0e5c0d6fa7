from asyncsdk.tasks.evaluation.report import (  # MOVED
    CONFIDENCE,
    MISTAKES_SHOWN,
    PRECISIONS_SHOWN,
    Report,
    as_text,
    mistake_cells,
)

__all__ = ["CONFIDENCE", "MISTAKES_SHOWN", "PRECISIONS_SHOWN", "Report", "as_text", "mistake_cells"]
