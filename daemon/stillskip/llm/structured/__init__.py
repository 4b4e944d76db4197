"""Answers that fit a JSON Schema."""

from stillskip.llm.structured.answers import fill_in
from stillskip.llm.structured.form import Form
