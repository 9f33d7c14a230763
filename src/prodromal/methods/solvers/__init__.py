"""Convex solvers, compiled by Numba. Each stops on its optimality conditions."""
