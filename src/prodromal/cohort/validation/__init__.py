"""The one validation step: the validators and their registry."""
