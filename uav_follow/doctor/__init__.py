"""Preflight checks. Each warning or failure names its fix."""
