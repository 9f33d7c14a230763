"""Outputs of image methods beyond their scores: synthetic images, quality, sensitivity maps."""
