"""Validated configuration: base model, parameter declarations and YAML."""
