"""Understands a watch's question by its meaning, and gives the plain form in which a model is asked it."""

from stillskip.llm.understanding.interpreter import Interpreter
from stillskip.llm.understanding.watches import understood, understood_settings
