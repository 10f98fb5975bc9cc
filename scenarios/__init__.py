"""The bundled scenarios, installed as `boundedbayes.scenarios`."""
