"""Argument validation for kernels, which are compiled without bounds checks."""


cdef inline validate_shape(str name, array, tuple expected_shape):
    """Raise ValueError unless `array` is None or has `expected_shape`."""
    if array is not None and array.shape != expected_shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {expected_shape}")


cdef inline validate_output_rows(dict outputs, Py_ssize_t row_count):
    """Raise ValueError unless every array in `outputs` has `row_count` rows."""
    for name, array in outputs.items():
        if array is not None and len(array) != row_count:
            expected_shape = (row_count, *array.shape[1:])
            raise ValueError(
                f"outputs[{name!r}] has shape {array.shape}; expected {expected_shape}"
            )


cdef inline validate_dimensions(str name, const Py_ssize_t* dimensions, tuple expected_shape):
    """Like `validate_shape`, for the `shape` of a typed memoryview of the expected rank."""
    cdef Py_ssize_t axis
    for axis in range(len(expected_shape)):
        if dimensions[axis] != <Py_ssize_t>expected_shape[axis]:
            shape = tuple([dimensions[axis] for axis in range(len(expected_shape))])
            raise ValueError(f"{name} has shape {shape}; expected {expected_shape}")
