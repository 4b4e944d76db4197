"""The ingest process, which has no torch: it reads several cameras, and hands what changed to the device."""
