"""The bundled filter concepts. Mills et al. (2023) do not list their 30, so these are our own."""

FILTER_CONCEPTS = (
    # One feature
    "red",
    "triangle",
    "small",
    "top",
    "left",
    "(not blue)",
    "(not circle)",
    # Two
    "(and red triangle)",
    "(and big green)",
    "(and square bottom)",
    "(and small right)",
    "(and top left)",
    "(or left small)",
    "(or blue circle)",
    "(or big square)",
    "(or green top)",
    "(and big (not red))",
    "(or right (not triangle))",
    # Three
    "(and small (and top (not green)))",
    "(or red (or square bottom))",
    "(or (and red triangle) left)",
    "(or (and big circle) blue)",
    "(or (and small bottom) triangle)",
    "(and (or green square) big)",
    "(and (or circle right) (not red))",
    "(and (or small blue) top)",
    # Four
    "(or (and red big) (and circle top))",
    "(or (and top left) (and bottom right))",
    "(and (or big triangle) (or blue bottom))",
    "(or (and small square) (and big green))",
)
