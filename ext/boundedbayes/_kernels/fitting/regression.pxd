"""Incremental least squares with two predictors, in constant memory."""


cdef struct Regression:
    # The regression of y on s and x, as a square-root-free QR factorization (Gentleman 1973).
    # Unlike sums of squares, it has no cancellation error when the fit is perfect.
    # Σ (y − a·s − b·x)² =
    #     residual + s_weight·(a + b·x_on_s − y_on_s)² + x_weight·(b − y_on_x)².
    double row_count, residual, s_weight, x_weight, x_on_s, y_on_s, y_on_x


cdef inline void add_row(Regression* regression, double y, double s, double x) noexcept nogil:
    cdef double weight = 1.0, total
    if s * s > 0.0:
        total = regression.s_weight + s * s
        x, y = x - s * regression.x_on_s, y - s * regression.y_on_s
        regression.x_on_s += s * x / total
        regression.y_on_s += s * y / total
        weight, regression.s_weight = regression.s_weight / total, total
    if weight * x * x > 0.0:
        total = regression.x_weight + weight * x * x
        y -= x * regression.y_on_x
        regression.y_on_x += weight * x * y / total
        weight, regression.x_weight = weight * regression.x_weight / total, total
    regression.residual += weight * y * y
    regression.row_count += 1.0
