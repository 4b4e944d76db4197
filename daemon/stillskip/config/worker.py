"""Settings that only workers read."""

from pathlib import Path

from pydantic import Field

from stillskip import limits
from stillskip.config.fields import Number, Seconds, Secret, Strict, WebUrl


class Watch(Strict):
    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")
    threshold: Number | None = Field(None, gt=0, lt=1, description="in (0, 1)")
    cooldown: Seconds = Field(10, ge=0, description="0s or more")
    webhook: WebUrl | None = None


class WorkerOptions(Strict):
    engine: WebUrl | None = None
    engine_model: str | None = None
    engine_key: Secret | None = None
    engine_key_file: Path | None = None
    engine_timeout: Seconds = Field(120, ge=0.1, description="0.1s or more")
    engine_ratio: Number | None = Field(None, ge=0, lt=1, description="in [0, 1)")
    reclaim_after: Seconds = Field(15, ge=1, description="1s or more")
    history_age: Seconds = Field(28 * 86400, ge=60, description="1m or more")
