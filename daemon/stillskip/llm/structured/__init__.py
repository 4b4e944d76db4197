"""Answers that fit a JSON Schema."""

from stillskip.llm.structured.answers import JsonAnswer, fill_in
from stillskip.llm.structured.form import Form
