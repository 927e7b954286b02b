"""Shared utilities: array types, parameter validation, JIT compilation and parallel mapping."""
