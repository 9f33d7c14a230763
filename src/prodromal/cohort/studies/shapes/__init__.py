"""Transformations of other table shapes into a table with one row a visit."""
