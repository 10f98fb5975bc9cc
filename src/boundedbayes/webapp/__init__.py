"""The live dashboard. Only `page` needs the `dashboard` extra at import."""

from boundedbayes.webapp.server import dashboard

__all__ = ["dashboard"]
