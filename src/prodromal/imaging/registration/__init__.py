"""Rigid, affine and deformable image registration."""
