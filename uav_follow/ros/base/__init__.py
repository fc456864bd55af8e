"""Base classes and utilities that all nodes share."""
