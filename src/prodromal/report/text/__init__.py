"""Text generated from an evaluation: the summary, the methods section and the checklist."""
