"""Helpers for web apps, notebooks and Ray Serve. Each module needs the extra of the same name."""
