"""Language models: back ends, scoring, questions and captions, and adapters for serving engines."""
